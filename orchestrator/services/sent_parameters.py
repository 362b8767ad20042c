"""Tell our run from someone else's by its parameters, in a service whose runs carry no tag."""

from collections.abc import Mapping
from hashlib import sha256

from orchestrator.core.plan.types import Scalar
from orchestrator.core.remote import Fault, Problem
from orchestrator.services.transport.error_text import plain

_SENT = "sent "  # The prefix of a parameter's name in the memo.


def memo_of(parameters: Mapping[str, Scalar]) -> dict[str, Scalar]:
    """Only digests are stored, since a value may be long."""
    return {_SENT + name.lower(): _digest(value) for name, value in parameters.items()}


def has_parameters(memo: Mapping[str, Scalar]) -> bool:
    return any(name.startswith(_SENT) for name in memo)


def mismatch(memo: Mapping[str, Scalar], shown: Mapping[str, object]) -> Problem | None:
    """The problem, if the run shows another value than we sent."""
    for name, value in shown.items():
        if memo.get(_SENT + name.lower()) not in (None, _digest(value)):
            message = f"The run that succeeded had another value of {plain(name, 100)} than we sent."
            return Problem(Fault.FAILED, message, "NotOurRun")
    return None


def _digest(value: object) -> str:
    return sha256(ascii(str(value).strip().lower()).encode()).hexdigest()[:12]  # `true` comes back as `True`.
