"""Once a day, choose the limit of each pool that has `limit: {min, max}`."""

from dataclasses import replace
from datetime import datetime

from orchestrator.core.admit.limit import tuning_of
from orchestrator.core.draft import Draft
from orchestrator.core.plan.graph import Graph
from orchestrator.core.state import PoolState, State, Tuning
from orchestrator.core.tuning.nights import nights_of
from orchestrator.core.tuning.rule import choose
from orchestrator.engine.history import History
from orchestrator.engine.store.ledger import Ledger


def pools_to_tune(graph: Graph, state: State, now: datetime) -> list[str]:
    """Those with no choice for today, or with one made for other bounds."""
    stored = ((key, tuning_of(state, graph.pools[key])) for key in graph.limit_ranges)
    return [
        key
        for key, one in stored
        if one is None or (one.day, one.bounds) != (graph.calendar.day_of(now), graph.limit_ranges[key])
    ]


def tune(ledger: Ledger) -> None:
    """The history is read, and the choices are made, with no lock held."""
    with ledger.reading() as cache:
        graph, now = cache.graph, cache.snapshot.now
        pools = pools_to_tune(graph, cache.state, now)
    today, chosen = graph.calendar.day_of(now), []
    records = History(ledger).recent_runs(graph.calendar.start(today))
    for key, nights in nights_of(graph, records, pools, now).items():
        bounds = graph.limit_ranges[key]
        limit, why = choose(bounds, [night for night in nights if night.day < today], today)
        chosen.append((key, Tuning(day=today, bounds=bounds, limit=limit, why=why)))
    ledger.transact_each(chosen, _store)


def _store(draft: Draft, choice: tuple[str, Tuning]) -> None:
    key, tuning = choice
    if draft.graph.limit_ranges.get(key) != tuning.bounds:
        return  # The plan was edited meanwhile, so the next tick chooses again.
    stored = draft.state.pools.get(key) or PoolState()
    draft.put("pools", key, replace(stored, tuning=tuning))
    if stored.tuning is None or stored.tuning.limit != tuning.limit:
        draft.log(
            "tuned", f"pool {draft.graph.pools[key].name}", detail=f"Limit {tuning.limit}. {tuning.why}"
        )
