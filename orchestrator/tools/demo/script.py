"""The file beside a plan that says what happens in its night."""

import json
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from orchestrator.core.loads.events import ChangedPartition
from orchestrator.core.plan.graph import Graph
from orchestrator.core.plan.names import Name, key_of
from orchestrator.core.plan.notation import Duration, TimeOfDay
from orchestrator.core.plan.types import Model, OneOrMany, Scalar
from orchestrator.errors import UserError
from orchestrator.intake.reading import read_request
from orchestrator.parsing.files import MEGABYTE, decode, read_bytes
from orchestrator.planning.document import Node, parse
from orchestrator.planning.problems import Findings, KeyPath, did_you_mean
from orchestrator.planning.validation import validate
from orchestrator.tools.simulator.powerbi.errors import FAILURES

SCRIPT_NAME = "night.yaml"
_OUTCOMES = ("succeeded", "cancelled", *(word for word in FAILURES if word != "unknown_object"))
_SOME = Field(min_length=1)


class JobLine(Model):
    job: Name
    starts: TimeOfDay | None = None
    ends: TimeOfDay | None = None
    status: Literal["succeeded", "failed", "cancelled", "skipped"] = "succeeded"
    # These four go into its last event as they are.
    message: str = ""
    partitions: list[Any] | None = None
    files: list[Any] | None = None
    parameters: dict[str, Scalar] | None = None

    @model_validator(mode="after")
    def _sendable(self) -> Self:
        if self.starts is None and self.ends is None:
            raise ValueError("a job's run needs `starts`, `ends` or both")
        body = json.dumps({"job": self.job, "status": self.status, **self.fields}).encode()
        try:
            read_request(body, headers={}, job=None, received_at=datetime.now(UTC), env={})
        except UserError as error:
            raise ValueError(str(error)) from None
        return self

    @property
    def fields(self) -> dict[str, Any]:
        return self.model_dump(
            include={"message", "partitions", "files", "parameters"}, exclude_defaults=True
        )


class TargetLine(Model):
    takes: Annotated[tuple[Duration, ...], OneOrMany, _SOME] | None = None
    outcomes: Annotated[tuple[str, ...], OneOrMany, _SOME] = ("succeeded",)
    control_table: tuple[ChangedPartition, ...] | None = None
    check_gives: Annotated[tuple[int, ...], OneOrMany] = ()


class NightScript(Model):
    title: str = ""
    day: Annotated[date, Field(ge=date(2000, 1, 1), le=date(2200, 1, 1))] | None = None
    until: TimeOfDay | None = None
    jobs: Annotated[tuple[JobLine, ...], Field(max_length=2000)] = ()
    targets: dict[Name, TargetLine] = {}


def read_script(path: Path, graph: Graph) -> NightScript:
    """Raises `PlanError` with the line of each problem."""
    findings = Findings(str(path))
    text = decode(read_bytes(path, MEGABYTE)).lstrip("\ufeff").replace("\r\n", "\n")
    root = parse(text, findings)
    values = root.data(("parameters", "rows")) if root.value is not None else {}
    script = validate(NightScript, values, root, (), findings)
    if script:
        _check(script, graph, root, findings)
    findings.raise_any()
    assert script is not None
    return script


def _check(script: NightScript, graph: Graph, root: Node, findings: Findings) -> None:
    def refuse(path: KeyPath, message: str) -> None:
        findings.error(root.find(path).line, path, message)

    for number, line in enumerate(script.jobs):
        if key_of(line.job) not in graph.jobs:
            hint = did_you_mean(line.job, (job.name for job in graph.jobs.values()))
            refuse(("jobs", number, "job"), f"the plan has no job {line.job!r}{hint}")
    for name, target in script.targets.items():
        if key_of(name) not in graph.nodes:
            refuse(("targets", name), f"the plan has no such target{did_you_mean(name, graph.plan.targets)}")
        for word in target.outcomes:
            if word not in _OUTCOMES:
                refuse(("targets", name, "outcomes"), f"{word!r} is not one of {', '.join(_OUTCOMES)}")
