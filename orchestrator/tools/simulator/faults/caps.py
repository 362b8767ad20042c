"""Check that no start took a pool past its limit."""

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.tools.simulator.faults.evidence import Start
from orchestrator.tools.simulator.faults.facts import Facts, ancestors


def crowds(facts: Facts) -> Iterator[tuple[Start, str, set[str]]]:
    """Each start in each of its pools, with the targets that held a place there already."""
    ours: dict[str, list[Start]] = defaultdict(list)
    for start in sorted(facts.evidence.starts, key=lambda start: start.step):
        for pool in sorted(facts.pools_of(start.plan, start.run.name)):
            ours[pool] = [other for other in ours[pool] if other.run.ended_at > start.at]
            holders = {other.run.name for other in ours[pool] if other.step < start.step}
            holders |= {
                run.name
                for run in start.outsiders
                if run.running(start.at) and pool in facts.pools_of(start.plan, run.name)
            }
            yield start, pool, holders
            ours[pool].append(start)


def why_over_cap(facts: Facts, start: Start, pool: str, holders: set[str]) -> Iterator[str]:
    plan = start.plan
    if len(holders) >= (limit := facts.limit(plan, pool, start.at)):
        yield f"it was number {len(holders) + 1} in {pool}, which allows {limit}"
    for job in plan["pools"].get(pool, {}).get("jobs", ()):
        awaited = facts.job(job).get("waits_for", ())
        if facts.running(job, start.step, start.at) and not any(
            start.run.name in ancestors(plan, one) for one in awaited
        ):
            yield f"{job}, a job of {pool}, was running"
