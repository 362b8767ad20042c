"""Warnings about a target's `tables`, `early` and `reads`."""

from collections.abc import Collection, Iterator, Mapping

from orchestrator.core.formatting import listing
from orchestrator.core.plan.names import key_of
from orchestrator.core.plan.tables import TableIndex, table_key
from orchestrator.core.plan.types import ALWAYS, Pool, Target


def table_warnings(
    target: Target, targets: Collection[str], pools: Mapping[str, Pool]
) -> Iterator[tuple[str, str]]:
    """Each warning, after the key that it is about. `targets` has the keys of the plan's targets."""
    inputs = {key_of(one.name): one for group in target.after for one in group.members if one.name}
    for key, rule in inputs.items():
        if rule.tables and key in targets:
            yield "after", f'"{rule.name}" is a target, which reports no tables, so all of it is awaited'
        for name, pool in pools.items() if rule.early else ():
            if key in map(key_of, pool.jobs):
                advice = (
                    "for `early` to work, take the job out of the pool's `jobs` and give the target `pools`"
                )
                yield "after", f'pool "{name}" starts nothing while "{rule.name}" runs; {advice}'
    if not target.reads:
        return
    if inputs and all(rule.tables for rule in inputs.values()):
        awaited = TableIndex(table_key(name) for rule in inputs.values() for name in rule.tables)
        sources = (name for names in target.reads.values() if names != ALWAYS for name in names)
        if others := [name for name in dict.fromkeys(sources) if not awaited.matches(table_key(name))]:
            yield "reads", f"no input waits for {listing(others)}, so a load of it alone refreshes nothing"
    if left_out := _never_refreshed(target):
        yield (
            "reads",
            f"the target's own keys leave out {listing(left_out)}, and `reads` adds no table to them",
        )


def _never_refreshed(target: Target) -> list[str]:
    spec = target.address.spec
    changes = spec.get("changes") or {}
    own = [*(spec.get("tables") or ()), *(spec.get("partitions") or ()), *changes.get("tables", ())]
    if not own or any("{{" in name for name in own):
        return []
    refreshed = set(map(key_of, [*own, *changes.get("dimensions", ())]))
    return [name for name, sources in target.reads.items() if sources and key_of(name) not in refreshed]
