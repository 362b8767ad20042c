"""A target's parameters, with `{{name}}` filled from what its inputs passed on."""

import re

from orchestrator.core.assess.verdict import Verdict
from orchestrator.core.plan.types import Scalar, Target
from orchestrator.core.remote import Fault, Problem

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")


def parameters_for(target: Target, verdict: Verdict) -> dict[str, Scalar] | Problem:
    """Only what the target declares is sent; a request may override those."""
    request, basis = verdict.state.wanted, verdict.basis
    day = basis.day if request else basis.late_day or basis.day
    known: dict[str, Scalar] = {**basis.parameters, "day": day.isoformat()}

    def filled(value: Scalar) -> Scalar:
        if not isinstance(value, str):
            return value
        if whole := _PLACEHOLDER.fullmatch(value):
            return known[whole[1]]
        return _PLACEHOLDER.sub(lambda match: str(known[match[1]]), value)

    given = request.parameters if request else {}
    try:
        return {
            name: given[name] if name in given else filled(value) for name, value in target.parameters.items()
        }
    except KeyError as missing:
        advice = "Send it in the `parameters` of the job's event, or of the request."
        return Problem(Fault.PERMANENT, f"No input gave the parameter {missing}.", advice=advice)
