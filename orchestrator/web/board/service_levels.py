"""The page of service levels."""

from werkzeug.wrappers import Response

from orchestrator.core.formatting import percent
from orchestrator.engine.service_levels.report import DAYS_DEFAULT, service_levels
from orchestrator.web.access import engine, needs
from orchestrator.web.board.page import blueprint, number, page
from orchestrator.web.callers import Right

ROWS_SHOWN = 12
PLACES_SHOWN = 6


@blueprint.get("/service-levels")
@needs(Right.VIEW)
def levels_page() -> Response:
    days, whole = number("days", DAYS_DEFAULT), number("whole", 0)
    return page(
        "service_levels",
        levels=service_levels(engine().ledger, days),
        days=days,
        rows_shown=None if whole else ROWS_SHOWN,
        places_shown=None if whole else PLACES_SHOWN,
        percent=percent,
    )
