"""Forms for the parts of the plan that are no target, pool or job: alerts, the time zone and calendars."""

from orchestrator.web.board.settings import pages  # noqa: F401
