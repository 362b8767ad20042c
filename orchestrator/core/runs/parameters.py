"""A target's parameters, with `{{name}}` filled from what its inputs passed on."""

from orchestrator.core.assess.verdict import Verdict
from orchestrator.core.plan.passing import PLACEHOLDER, length_of
from orchestrator.core.plan.types import Scalar, Target
from orchestrator.core.remote import Fault, Problem

FILLED_LENGTH_MAX = 1_000_000  # They are stored again with every change to the target.


def parameters_for(target: Target, verdict: Verdict) -> dict[str, Scalar] | Problem:
    """Only what the target declares is sent; a request may override those."""
    request, basis = verdict.state.wanted, verdict.basis
    day = basis.day if request else basis.late_day or basis.day
    given = request.parameters if request else {}
    if backfill := verdict.backfill:
        day, given = backfill.batches[backfill.done].first or verdict.today, backfill.parameters
    known: dict[str, Scalar] = {**basis.parameters, "day": day.isoformat()}

    def filled(value: Scalar) -> Scalar:
        if not isinstance(value, str):
            return value
        if whole := PLACEHOLDER.fullmatch(value):
            return known[whole[1]]
        return PLACEHOLDER.sub(lambda match: str(known[match[1]]), value)

    try:
        own = {
            name: given[name] if name in given else filled(value) for name, value in target.parameters.items()
        }
    except KeyError as missing:
        advice = "Send it in the `parameters` of the job's event, or of the request."
        return Problem(Fault.PERMANENT, f"No input gave the parameter {missing}.", advice=advice)
    if (length := length_of(own)) > FILLED_LENGTH_MAX:
        message = f"Its parameters come to {length:,} characters; the limit is {FILLED_LENGTH_MAX:,}."
        return Problem(Fault.PERMANENT, message, advice="Pass the place of the data, and not the data.")
    return own
