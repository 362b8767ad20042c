"""The doctor and the audit. They run inside the app, so they use the app's identity and settings."""

from dataclasses import dataclass

from flask import current_app
from pydantic import AwareDatetime, Field

from orchestrator.diagnostics import doctor
from orchestrator.diagnostics.hygiene.auditor import Audit, Auditor, Round
from orchestrator.errors import ConflictError
from orchestrator.web.access import check_everything, check_targets, engine
from orchestrator.web.api.routing import Body, route
from orchestrator.web.callers import Right


class Examination(Body):
    start: int = Field(0, ge=0, description="The `next` of the reply before.")
    send_test: bool = Field(False, description="Send a test message to every alert channel.")


@route("POST", "/api/doctor", Right.ADMIN)
def examine(body: Examination) -> doctor.DoctorPage:
    """Check storage, the timer, access to each target and the alert channels, a page at a time."""
    check_everything()
    app = engine()
    return doctor.page(doctor.steps(app.context, app, serving=True, send_test=body.send_test), body.start)


def auditor() -> Auditor:
    found: Auditor = current_app.extensions.setdefault("auditor", Auditor(engine()))
    return found


@route("GET", "/api/audit", Right.VIEW)
def read_audit() -> Audit:
    """What has gone stale in the plan. It calls no service."""
    return auditor().audit()


class AskBody(Body):
    began: AwareDatetime | None = Field(None, description="From the last reply, to go on with its round.")


@route("POST", "/api/audit", Right.OPERATE)
def ask_services(body: AskBody) -> Round:
    """Ask the services about the next few targets, for the audit."""
    return auditor().ask(body.began)


class DriftBody(Body):
    target: str
    revision: int = Field(description="The revision of the plan that the model was compared with.")
    differences: list[str] = Field(description="A sentence for each. Empty if plan and model agree.")


@dataclass(frozen=True, slots=True)
class DriftRecorded:
    target: str


@route("POST", "/api/audit/drift", Right.OPERATE, large=True)
def record_drift(body: DriftBody) -> DriftRecorded:
    """Record how a deployed model differs from the plan, as `refreshctl audit --models` found."""
    check_targets(body.target)
    current = engine().plans.current()[0]
    if current is None or current.revision != body.revision:
        raise ConflictError("the plan has changed since the model was compared with it; compare again")
    auditor().record_drift(body.target, body.differences)
    return DriftRecorded(body.target)
