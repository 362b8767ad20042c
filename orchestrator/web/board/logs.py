"""The activity log, messages that got stuck, and shadow mode's report."""

from datetime import timedelta
from itertools import islice
from statistics import median

from flask import request
from werkzeug.wrappers import Response

from orchestrator.engine.shadow import gains
from orchestrator.errors import NotFoundError, UserError
from orchestrator.web.access import Right, caller, check_everything, engine, needs
from orchestrator.web.board.page import blueprint, done, graph, page

SHADOW_DAYS = 14
_SHADOW_RUNS_MAX = 50_000
_ROWS_MAX = 1000


@blueprint.get("/activity")
@needs(Right.VIEW)
def activity() -> Response:
    graph()
    return page("activity", entries=engine().history.activity(cursor=request.args.get("cursor")))


@blueprint.get("/messages")
@needs(Right.VIEW)
def messages() -> Response:
    return _messages()


def _messages(status: int = 200, **failed: str) -> Response:
    with engine().ledger.reading() as cache:
        undelivered = [one for one in cache.state.outbox.values() if one.error]
    undelivered.sort(key=lambda one: one.alert.at, reverse=True)
    return page("messages", status, poison=engine().poison.list(), undelivered=undelivered, failed=failed)


@blueprint.post("/messages/replay")
@needs(Right.OPERATE)
def replay() -> Response:
    check_everything()
    poison_id, body = request.form.get("id", ""), request.form.get("body", "")
    try:
        engine().handlers.replay(poison_id, by=caller().name, body=body.strip() or None)
    except NotFoundError:
        raise
    except UserError as error:
        return _messages(400, id=poison_id, body=body, error=str(error))
    return done("replayed", "/messages")


@blueprint.post("/messages/drop")
@needs(Right.OPERATE)
def drop() -> Response:
    check_everything()
    engine().poison.drop(request.form.get("id", ""), by=caller().name)
    return done("dropped", "/messages")


@blueprint.get("/shadow")
@needs(Right.VIEW)
def shadow() -> Response:
    shadowed = sum(node.target.shadow for node in graph().targets())
    since = engine().clock() - timedelta(days=SHADOW_DAYS)
    found = gains(islice(engine().history.all_runs(since=since), _SHADOW_RUNS_MAX))
    seconds = [gain.earlier.total_seconds() for gain in found if gain.earlier is not None]
    return page(
        "shadow",
        gains=found[:_ROWS_MAX],
        total=len(found),
        compared=len(seconds),
        typical=timedelta(seconds=median(seconds)) if seconds else None,
        shadowed=shadowed,
        days=SHADOW_DAYS,
    )
