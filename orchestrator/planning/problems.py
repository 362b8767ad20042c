"""What is wrong with a plan, and where."""

from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.core.plan.names import near_miss
from orchestrator.errors import TooLargeError, UserError

PROBLEMS_MAX = 100
KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class PlanProblem:
    line: int
    path: KeyPath
    message: str

    def describe(self, source: str) -> str:
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{_spell_key(key)}" for key in self.path)
        return ": ".join(filter(None, [f"{source}, line {self.line}", path[1:], self.message]))


class PlanError(UserError):
    def __init__(self, source: str, problems: Iterable[PlanProblem]) -> None:
        self.problems = tuple(sorted(problems, key=lambda problem: problem.line))
        lines = [problem.describe(source) for problem in self.problems]
        if len(lines) >= PROBLEMS_MAX:
            lines.insert(0, f"the plan has many problems; these are the first {len(lines)}")
        elif len(lines) > 1:
            lines.insert(0, f"the plan has {len(lines)} problems")
        super().__init__("\n  ".join(lines))


class PlanTooLargeError(PlanError, TooLargeError):
    pass


class Findings:
    """Collects problems, so that one check reports them all."""

    def __init__(self, source: str) -> None:
        self.source = source
        # A mistake in `defaults`, an anchor or a `for_each` comes up for each target, but is reported once.
        self._problems: dict[tuple[int, KeyPath, str], PlanProblem] = {}
        self._warnings: dict[tuple[int, str], PlanProblem] = {}

    def error(self, line: int, path: KeyPath, message: str) -> None:
        self._problems.setdefault((line, path[2:], message), PlanProblem(line, path, message))
        if len(self._problems) >= PROBLEMS_MAX:
            self.raise_any()

    def fatal(self, line: int, message: str) -> PlanError:
        return PlanError(self.source, [*self._problems.values(), PlanProblem(line, (), message)])

    def too_large(self, line: int, message: str) -> PlanError:
        return PlanTooLargeError(self.source, [PlanProblem(line, (), message)])

    def warn(self, line: int, path: KeyPath, message: str) -> None:
        self._warnings.setdefault((line, message), PlanProblem(line, path, message))

    def raise_any(self) -> None:
        if self._problems:
            raise PlanError(self.source, self._problems.values())

    @property
    def warnings(self) -> tuple[str, ...]:
        ordered = sorted(self._warnings.values(), key=lambda warning: warning.line)
        return tuple(warning.describe(self.source) for warning in ordered)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    close = near_miss(name, known)
    return f'; did you mean "{close}"?' if close else ""


def _spell_key(key: str) -> str:
    if not key.isprintable():
        return repr(key[:80])
    return key if key.isidentifier() and len(key) <= 80 else f'"{key[:80]}"'
