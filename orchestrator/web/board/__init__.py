"""The board: pages for the people who read reports and run the plan."""

from orchestrator.web.board import actions, details, export, hygiene, logs, manage, revisions, timeline, today
from orchestrator.web.board.page import blueprint

# Importing a module adds its routes.
__all__ = [
    "actions",
    "blueprint",
    "details",
    "export",
    "hygiene",
    "logs",
    "manage",
    "revisions",
    "timeline",
    "today",
]
