"""The board: pages for the people who read reports and run the plan. Importing a module adds its routes."""

from orchestrator.web.board import actions, details, export, hygiene, logs, manage, revisions, timeline, today  # noqa: F401
from orchestrator.web.board.page import blueprint

__all__ = ["blueprint"]
