"""The doctor's route. It runs inside the app, so it is the app's identity and settings that are checked."""

from pydantic import Field

from orchestrator.diagnostics import doctor
from orchestrator.web.access import check_everything, engine
from orchestrator.web.api.routing import Body, route
from orchestrator.web.callers import Right


class Examination(Body):
    start: int = Field(0, ge=0, description="The `next` of the reply before.")
    send_test: bool = Field(False, description="Send a test message to every alert channel.")


@route("POST", "/api/doctor", Right.ADMIN)
def examine(body: Examination) -> doctor.Page:
    """Check storage, the timer, access to each target and the alert channels, a page at a time."""
    check_everything()
    app = engine()
    return doctor.page(doctor.steps(app.context, app, serving=True, send_test=body.send_test), body.start)
