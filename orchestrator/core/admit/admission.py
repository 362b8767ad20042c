"""`admit`: walk the ready targets, in order, against the pools."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from orchestrator.core import reasons
from orchestrator.core.admit.chains import Chains
from orchestrator.core.admit.order import ordered
from orchestrator.core.assess.readiness import hold_of
from orchestrator.core.assess.verdict import Snapshot
from orchestrator.core.loads.job_runs import DURATION_ASSUMED, expected_duration, known_duration
from orchestrator.core.plan.graph import Node, PoolNode, is_exclusive
from orchestrator.core.reasons import Reason
from orchestrator.core.state import Run, RunStatus

Pools = tuple[str, ...]

# A borrower may hold a kept place for this many times as long as it would stand idle. So each loan delays the
# keeper by less than half the time it saves, and a string of loans at most doubles the keeper's wait.
_LOAN = 1.5
_OVERDUE_SECONDS = 20  # What is taken to be left of a run that should have ended.


@dataclass
class Admission:
    admitted: list[Node] = field(default_factory=list)
    blocked: dict[str, Reason] = field(default_factory=dict)
    overtaken: list[str] = field(default_factory=list)  # Targets that are overtaken for the first time.
    wake_at: datetime | None = None  # The result is valid until then, unless the state changes.


class _Keeper(NamedTuple):
    name: str
    starts_at: datetime  # When its full pools should each have a place.


def pools_held(snapshot: Snapshot, key: str, run: Run) -> set[str]:
    """The pools that the run started with, and any that the plan has since put its target in."""
    node = snapshot.graph.nodes.get(key)
    return {*run.pools, *(node.pools if node else ())}


def throttled_until(snapshot: Snapshot, service: str) -> datetime | None:
    gate = snapshot.state.gates.get(service)
    return gate.until if gate and gate.until and gate.until > snapshot.now else None


class Places:
    """The places in use, and what else closes a pool."""

    def __init__(self, snapshot: Snapshot, *, count_admitted: bool = True) -> None:
        self.snapshot = snapshot
        self.wakes: list[datetime] = []
        self._limits: dict[str, int] = {}
        self._holders: dict[str, list[str]] = defaultdict(list)
        for key, run in snapshot.state.active.items():
            if count_admitted or run.status is not RunStatus.ADMITTED:
                for pool in pools_held(snapshot, key, run):
                    self._holders[pool].append(key)
        self.used = Counter({pool: len(keys) for pool, keys in self._holders.items()})

    def limit(self, node: PoolNode) -> int:
        if node.key not in self._limits:
            now, limits = self.snapshot.now, []
            for hours, limit in node.pool.limit_during.items():
                opens, closes = self.snapshot.graph.calendar.window(hours, now)
                self.wakes.append(closes if opens <= now else opens)
                limits += [limit] * (opens <= now)
            self._limits[node.key] = min(limits, default=node.pool.limit)
        return self._limits[node.key]

    def closed(self, node: Node) -> Reason | None:
        """What keeps the target out even if there is room."""
        snapshot = self.snapshot
        if not node.is_twin and (until := throttled_until(snapshot, node.target.address.service)):
            self.wakes.append(until)
            return reasons.Throttled(until)
        for key in node.pools:
            pool = snapshot.graph.pools[key]
            for job_key in pool.jobs:
                if reason := self._loading(pool, job_key, node):
                    return reason
            state = snapshot.state.pools.get(key)
            if state and state.trip and (state.trip.probe_at > snapshot.now or self.used[key]):
                self.wakes.append(state.trip.probe_at)
                return reasons.PoolTripped(pool.name, state.trip.problem, state.trip.probe_at)
        return None

    def is_idle(self, job_key: str) -> bool:
        """Whether this one of a pool's `jobs` is sure to keep no target out."""
        job = self.snapshot.state.jobs.get(job_key)
        return job_key not in self.snapshot.state.active and not (job and (job.hold or job.open_run))

    def _loading(self, pool: PoolNode, job_key: str, node: Node) -> Reason | None:
        snapshot = self.snapshot
        if self.is_idle(job_key):
            return None
        if job_key in snapshot.graph.nodes:
            run = snapshot.state.active.get(job_key) if job_key != node.real_key else None
            return reasons.PoolLoading(pool.name, snapshot.graph.nodes[job_key].name) if run else None
        job = snapshot.state.jobs.get(job_key)
        if job is None or node.key in snapshot.graph.jobs[job_key].lets_through:
            return None
        if job.open_run and not (job.hold and node.key in job.hold.allow):
            return reasons.PoolLoading(pool.name, snapshot.graph.jobs[job_key].name)
        if held := hold_of(snapshot, job_key, node.key):
            self.wakes.append(held.until)
        return held

    def full(self, node: Node) -> list[PoolNode]:
        return self.full_among(node.pools)

    def full_among(self, keys: Pools) -> list[PoolNode]:
        pools = self.snapshot.graph.pools
        return [pools[key] for key in keys if self.used[key] >= self.limit(pools[key])]

    def seconds_left(self, pool: str) -> int:
        """How much work the pool's runs are expected to have left, in all."""
        snapshot, total = self.snapshot, 0
        for key in self._holders[pool]:
            node = snapshot.graph.nodes.get(key)
            takes = expected_duration(snapshot.state, node) if node else DURATION_ASSUMED
            left = snapshot.state.active[key].since + takes - snapshot.now
            total += max(int(left.total_seconds()), _OVERDUE_SECONDS)
        return total

    def next_free(self, pool: str) -> datetime:
        """When the pool's first run should end. A run with no usual duration may end now."""
        snapshot, holders = self.snapshot, self._holders[pool]
        ends = [snapshot.now] * (self.used[pool] > len(holders))  # Admitted in this very pass.
        for key in holders:
            takes = (
                known_duration(snapshot.state, snapshot.graph.nodes[key])
                if key in snapshot.graph.nodes
                else None
            )
            ends.append(snapshot.now if takes is None else snapshot.state.active[key].since + takes)
        return min(ends, default=snapshot.now)

    def why_full(self, pool: PoolNode) -> Reason:
        if is_exclusive(pool.key):
            return reasons.TakingTurns(pool.name)
        return reasons.PoolFull(pool.name, self.used[pool.key], self.limit(pool))


def may_start(snapshot: Snapshot, node: Node) -> bool:
    """Check the pools again at the claim: an outside run or a load may have begun since admission."""
    places = Places(snapshot, count_admitted=False)
    return places.closed(node) is None and not places.full(node)


def admit(snapshot: Snapshot, ready: Collection[str], chains: Chains) -> Admission:
    """Choose the targets that start. Queues are long, so only those that compete for room are sorted."""
    result = Admission()
    if not ready:
        return result
    places = Places(snapshot)
    queues = _open_queues(snapshot, ready, places, result.blocked)
    if contending := _contending(queues, places):
        seconds_left = {pool: places.seconds_left(pool) for pool in set[str]().union(*contending)}
        line = ordered(snapshot, [key for pools in contending for key in queues[pools]], seconds_left, chains)
        _walk(snapshot, line, contending, places, result)
    settled = {node.key for node in result.admitted}
    for pools, keys in queues.items():
        if full := places.full_among(pools):
            reason = places.why_full(full[0])
            result.blocked |= {key: reason for key in keys if key not in settled}
    result.wake_at = min((at for at in places.wakes if at > snapshot.now), default=None)
    return result


def _open_queues(
    snapshot: Snapshot, ready: Collection[str], places: Places, blocked: dict[str, Reason]
) -> dict[Pools, list[str]]:
    """The targets that wait only for a free place, by their pools. The others go into `blocked`."""
    alike: dict[tuple[Pools, str], list[str]] = defaultdict(list)
    nodes = snapshot.graph.nodes
    for key in ready:
        node = nodes[key]
        alike[node.pools, node.target.address.service].append(key)
    queues: dict[Pools, list[str]] = defaultdict(list)
    for (pools, _), keys in alike.items():
        # A running job may let some targets through, and without pools a twin looks like any other.
        same = pools and all(places.is_idle(job) for pool in pools for job in snapshot.graph.pools[pool].jobs)
        for group in [keys] if same else [[key] for key in keys]:
            if closed := places.closed(nodes[group[0]]):
                blocked |= dict.fromkeys(group, closed)
            else:
                queues[pools] += group
    return queues


def _contending(queues: Collection[Pools], places: Places) -> set[Pools]:
    """The queues that have room, and all that share a pool with those, directly or through others."""
    found = {pools for pools in queues if not places.full_among(pools)}
    sharing: dict[str, list[Pools]] = defaultdict(list)
    for pools in queues if found else ():
        for pool in pools:
            sharing[pool].append(pools)
    todo = list(found)
    while todo:
        new = {other for pool in todo.pop() for other in sharing.pop(pool, ())} - found
        found |= new
        todo += new
    return found


def _walk(
    snapshot: Snapshot, line: Iterable[Node], queues: set[Pools], places: Places, result: Admission
) -> None:
    kept: dict[str, list[_Keeper]] = {}  # For each pool, who its free places are kept for.
    fronted: set[str] = set()  # Full pools whose next place already has a taker.
    exposed: dict[str, list[str]] = defaultdict(list)  # For each pool, who its next start would overtake.
    with_room = [pools for pools in queues if not places.full_among(pools)]
    for node in line:
        if full := places.full(node):
            if len(node.pools) == 1:
                fronted.add(node.pools[0])
            # Only the first in line keeps places, or a queue at a small pool would idle a large one.
            elif any(pool.key in fronted or not places.limit(pool) for pool in full):
                continue
            elif _is_out_of_patience(snapshot, node, places):
                fronted.update(pool.key for pool in full)
                keeper = _Keeper(node.name, max(places.next_free(pool.key) for pool in full))
                for key in node.pools:
                    kept.setdefault(key, []).append(keeper)
            elif snapshot.verdicts[node.key].state.overtaken_at is None:
                for key in node.pools:
                    exposed[key].append(node.key)
        elif closed := places.closed(node):  # A tripped pool lets one probe in, and closes behind it.
            result.blocked[node.key] = closed
        elif taken := _kept_from(snapshot, node, places, kept):
            result.blocked[node.key] = taken
        else:
            result.admitted.append(node)
            result.overtaken += [key for pool in node.pools for key in exposed.pop(pool, ())]
            places.used.update(node.pools)
            while with_room and places.full_among(with_room[-1]):
                with_room.pop()
            if not with_room:
                return


def _is_out_of_patience(snapshot: Snapshot, node: Node, places: Places) -> bool:
    """Whether the target has waited its pools' `overtake` time since it was first overtaken."""
    patience = min(snapshot.graph.pools[key].pool.overtake for key in node.pools)
    since = snapshot.verdicts[node.key].state.overtaken_at
    if since is None:
        return not patience
    places.wakes.append(since + patience)
    return since + patience <= snapshot.now


def _kept_from(
    snapshot: Snapshot, node: Node, places: Places, kept: dict[str, list[_Keeper]]
) -> Reason | None:
    """A kept place is lent to a target that should give it back by about when its keeper can use it.

    Only known durations count. Once a run in the keeper's way is overdue nothing is lent, so the wait ends.
    """
    for key in node.pools:
        if key not in kept:
            continue
        takes, pool = known_duration(snapshot.state, node), snapshot.graph.pools[key]
        keepers = [one for one in kept[key] if takes is None or snapshot.now + takes / _LOAN >= one.starts_at]
        if keepers and places.used[key] + len(keepers) >= places.limit(pool):
            return reasons.PlaceKept(pool.name, keepers[0].name)
    return None
