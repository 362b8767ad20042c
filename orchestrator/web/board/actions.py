"""The buttons: refresh, cancel, pause and the rest, for one target or for many."""

from collections.abc import Callable

from flask import request
from werkzeug.wrappers import Response

from orchestrator.errors import TooLargeError, UserError
from orchestrator.web import access
from orchestrator.web.access import caller, engine, needs
from orchestrator.web.board.page import blueprint, came_from, done, page
from orchestrator.web.callers import Right
from orchestrator.web.errors import explain

AT_ONCE_MAX = 200  # Each is a commit of its own, and the browser is waiting.
_ACTIONS = {
    "target": ("refresh", "force", "downstream", "cancel", "release", "pause", "resume"),
    "job": ("mark", "downstream", "unhold"),
    "pool": ("pause", "resume"),
    "everything": ("pause", "resume"),
}
_CHECKS: dict[str, Callable[[str], None]] = {
    "target": access.check_targets,
    "job": access.check_job,
    "pool": access.check_pool,
    "everything": lambda _: access.check_everything(),
}


@blueprint.post("/act")
@needs(Right.OPERATE)
def act() -> Response:
    on, action = request.form.get("on", "target"), request.form.get("action", "")
    names = list(dict.fromkeys(request.form.getlist("name"))) if on != "everything" else [""]
    note = request.form.get("note", "")
    if action not in _ACTIONS.get(on, ()):
        raise UserError(f"{action[:40]!r} is not something that can be done to a {on[:40]}")
    if not names:
        raise UserError("tick at least one target first")
    if len(names) > AT_ONCE_MAX:
        raise TooLargeError(f"take at most {AT_ONCE_MAX} targets at a time, or act on their job or pool")
    refusals: list[UserError] = []
    for name in names:
        try:
            _check(on, action, name)
            _do(on, action, name, note)
        except UserError as error:
            if len(names) == 1:
                raise
            refusals.append(error)
    if not refusals:
        return done(action, came_from())
    title = f"Done for {len(names) - len(refusals)} of {len(names)}"
    lines = [str(error) for error in refusals]
    return page("refusal", explain(refusals[0])[0], title=title, lines=lines, back=came_from())


def _check(on: str, action: str, name: str) -> None:
    if action == "downstream":
        access.check_targets(*engine().operations.branch(name, downstream=True))
    else:
        _CHECKS[on](name)


def _do(on: str, action: str, name: str, note: str) -> None:
    operations, by = engine().operations, caller().name
    target, pool = name if on == "target" else None, name if on == "pool" else None
    match action:
        case "refresh" | "force" | "downstream":
            operations.refresh(name, by=by, force=action == "force", downstream=action == "downstream")
        case "cancel":
            operations.cancel(name, by=by)
        case "release":
            operations.release(name, by=by)
        case "pause":
            operations.pause(by=by, target=target, pool=pool, note=note)
        case "resume":
            operations.resume(by=by, target=target, pool=pool)
        case "mark":
            operations.mark(name, by=by, note=note)
        case "unhold":
            operations.unhold(name, by=by)
