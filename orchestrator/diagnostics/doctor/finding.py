"""What one check found."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum

from orchestrator.core.remote import Fault, Problem


class Result(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    subject: str
    result: Result
    detail: str
    fix: str = ""


Step = Callable[[], Iterable[Finding]]


def failure(check: str, subject: str, problem: Problem, fix: str) -> Finding:
    """`fix` is for a refusal that brings no advice of its own."""
    if problem.fault is Fault.THROTTLED:
        fix = "Run the doctor again in a few minutes."
    elif problem.fault is not Fault.PERMANENT:
        fix = "Check the service's address, the proxy and the network, and try again."
    return Finding(check, subject, Result.FAILED, problem.message, problem.advice or fix)
