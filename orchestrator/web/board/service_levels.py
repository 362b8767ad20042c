"""The page of service levels."""

from werkzeug.wrappers import Response

from orchestrator.core.formatting import percent
from orchestrator.core.plan.wording import noun_for_names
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
    levels = service_levels(engine().ledger, days)
    return page(
        "service_levels",
        levels=levels,
        noun=noun_for_names(engine().views.graph(catch_up=False), (one.name for one in levels.reports)),
        days=days,
        rows_shown=None if whole else ROWS_SHOWN,
        places_shown=None if whole else PLACES_SHOWN,
        percent=percent,
    )
