"""Drift between a plan and its deployed models. The reader of models is a tool, and so is passed in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.core.history import digest
from orchestrator.core.plan.types import Plan, Target
from orchestrator.diagnostics.hygiene.findings import AuditCheck, AuditFinding

DIFFERENCES_KEPT = 10
DIFFERENCE_LENGTH_MAX = 500
_ADVICE = "`refreshctl lineage --plan` proposes the correction. For views, it needs dbt's manifest."

# Given a plan and a target's name, it says how the deployed model differs. It raises only ServiceError.
DriftReader = Callable[[Plan, str], Sequence[str]]


@dataclass(frozen=True, slots=True)
class Drift:
    """The last comparison of a target with its model. An edit of `after` or `reads` outdates it."""

    compared: str
    differences: tuple[str, ...]

    @classmethod
    def of(cls, target: Target, differences: Sequence[str]) -> "Drift":
        kept = [difference[:DIFFERENCE_LENGTH_MAX] for difference in differences[:DIFFERENCES_KEPT]]
        more = len(differences) - len(kept)
        return cls(_fingerprint(target), (*kept, f"And {more} more.") if more else tuple(kept))

    def is_current(self, target: Target) -> bool:
        return self.compared == _fingerprint(target)

    def findings(self, name: str) -> list[AuditFinding]:
        message = " ".join(self.differences)
        return [AuditFinding(AuditCheck.DRIFT, name, message, _ADVICE)] if message else []


def can_drift(target: Target) -> bool:
    """A model that waits for whole jobs and is refreshed whole is right whatever it reads."""
    names_tables = target.reads or any(one.tables for group in target.after for one in group.members)
    return target.address.kind == "semantic_model" and bool(names_tables)


def _fingerprint(target: Target) -> str:
    inputs = [(one.name, one.tables) for group in target.after for one in group.members]
    return digest(inputs, sorted(target.reads.items()))
