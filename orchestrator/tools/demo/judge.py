"""Hand what truly ran in a night to the simulation's checker, and put its findings into words."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import cast

from orchestrator.core.plan.graph import Edge, Graph, Node
from orchestrator.core.plan.names import key_of
from orchestrator.services.transport.values import PLACEHOLDER
from orchestrator.tools.demo.night import Night
from orchestrator.tools.demo.stage import WATCH_LAG, LoggedRun
from orchestrator.tools.simulator.base import Outcome, SimRun
from orchestrator.tools.simulator.faults.caps import crowds
from orchestrator.tools.simulator.faults.checker import Promise, breaches
from orchestrator.tools.simulator.faults.evidence import Document, Evidence, SimLoad
from orchestrator.tools.simulator.faults.facts import Facts
from orchestrator.tools.simulator.faults.from_log import NEVER, evidence_from_log


@dataclass(frozen=True, slots=True)
class PoolUse:
    name: str
    limit: int
    most_at_once: int


@dataclass(frozen=True, slots=True)
class Judgement:
    """Each of the first four lists the breaches of one promise, in words."""

    early: tuple[str, ...]
    over_cap: tuple[str, ...]
    repeated: tuple[str, ...]
    falsely_fresh: tuple[str, ...]
    pools: tuple[PoolUse, ...]
    runs: dict[str, int]  # By target, with those that never ran.

    @property
    def broken(self) -> tuple[str, ...]:
        return (*self.early, *self.over_cap, *self.repeated, *self.falsely_fresh)


def judge(night: Night, log: Sequence[LoggedRun], fresh: Collection[str]) -> Judgement:
    """`fresh` names the targets that the orchestrator calls so at the end."""
    facts = Facts(_evidence(night, log, fresh))
    plan = facts.evidence.plans[0][2]
    found: dict[Promise, list[str]] = defaultdict(list)
    for breach in breaches(facts):
        did = f"started at {facts.clock(breach.at)}" if breach.start else "is called fresh"
        found[breach.promise].append(f"{breach.name} {did}: {breach.why}")
    most = Counter[str]()
    for _, pool, holders in crowds(facts):
        most[pool] = max(most[pool], len(holders) + 1)
    in_use = {pool for name in plan["targets"] for pool in facts.pools_of(plan, name)}
    return Judgement(
        early=tuple(found[Promise.EARLY]),
        over_cap=tuple(found[Promise.OVER_CAP]),
        repeated=tuple(found[Promise.TWICE]),
        falsely_fresh=tuple(found[Promise.FALSELY_FRESH]),
        pools=tuple(
            PoolUse(name, pool["limit"], most[name]) for name, pool in plan["pools"].items() if name in in_use
        ),
        runs={name: len(facts.runs[name]) for name in plan["targets"]},
    )


def _evidence(night: Night, log: Sequence[LoggedRun], fresh: Collection[str]) -> Evidence:
    graph = Graph(night.plan)
    runs = [
        SimRun(
            "", e.name, e.name, "", e.started_at, e.ended_at or NEVER, cast(Outcome, e.outcome), error=e.error
        )
        for e in log
        if not e.is_job
    ]
    evidence = evidence_from_log(
        _document(graph),
        list(_loads(graph, night, log)),
        runs,
        began=night.start,
        ended=max([night.start, *(entry.ended_at or entry.started_at for entry in log)]),
        fresh=[node.name for node in graph.targets() if node.name in fresh],
        lags={node.name: WATCH_LAG for node in graph.watched},
    )
    evidence.checked = {name for name, behaviour in night.behaviours.items() if behaviour.check_gives}
    for node in graph.targets():
        if node.target.address.reads_loads:
            evidence.may_pass.add(node.name)
        if node.target.address.reads_loads or PLACEHOLDER.search(str(node.target.parameters)):
            evidence.may_fail_unsent.add(node.name)
    return evidence


def _loads(graph: Graph, night: Night, log: Sequence[LoggedRun]) -> Iterator[SimLoad]:
    """The runs of the plan's jobs, on earlier nights and on this one."""
    runs: list[tuple[str, datetime, datetime | None, str]] = [
        *((past.name, past.started_at, past.ended_at, past.status.value) for past in night.history),
        *((entry.name, entry.started_at, entry.ended_at, entry.outcome) for entry in log if entry.is_job),
    ]
    for number, (name, started_at, ended_at, status) in enumerate(runs):
        if node := graph.jobs.get(key_of(name)):
            yield SimLoad(node.name, started_at, ended_at or NEVER, status, run_id=str(number))


def _document(graph: Graph) -> Document:
    """The plan with each name, time and duration spelled in one way."""
    plan = graph.plan
    names = {key: job.name for key, job in graph.jobs.items()} | {n.key: n.name for n in graph.targets()}

    def spelled(document: Document, key: str) -> Document:
        return document | {key: [names[key_of(name)] for name in document.get(key, ())]}

    def member(edge: Edge) -> Document:
        return edge.rule.model_dump(mode="json", exclude_defaults=True) | {"name": edge.name}

    def target(node: Node) -> Document:
        keys = node.target.model_dump(mode="json", exclude_defaults=True, exclude={"address"})
        keys["after"] = [{"any_of": list(map(member, g))} if g[1:] else member(g[0]) for g in node.groups]
        keys["pools"] = [graph.pools[key_of(name)].name for name in node.target.pools]
        keys |= {"schedule": node.target.schedule.cron} if node.target.schedule else {}
        return spelled(keys, "exclusive_with")

    return plan.model_dump(mode="json", include={"timezone", "day_starts"}) | {
        "jobs": {
            node.name: spelled(node.job.model_dump(mode="json", exclude_defaults=True), "waits_for")
            for node in graph.jobs.values()
        },
        "pools": {name: spelled(pool.model_dump(mode="json"), "jobs") for name, pool in plan.pools.items()},
        "targets": {node.name: target(node) for node in graph.targets()},
    }
