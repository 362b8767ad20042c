"""A pool's limit for the day."""

from orchestrator.core.plan.graph import TWIN, PoolNode
from orchestrator.core.plan.types import LimitRange
from orchestrator.core.state import State, Tuning


def tuning_of(state: State, node: PoolNode) -> Tuning | None:
    """A shadow twin follows the real pool."""
    stored = state.pools.get(node.key.removeprefix(TWIN))
    return stored.tuning if stored else None


def daily_limit(state: State, node: PoolNode) -> int:
    """The limit outside the windows of `limit_during`. Edited bounds hold at once."""
    limit = node.pool.limit
    if not isinstance(limit, LimitRange):
        return limit
    tuning = tuning_of(state, node)
    return limit.nearest(tuning.limit) if tuning else limit.min


def why_limit(state: State, node: PoolNode) -> str | None:
    """None for a fixed limit."""
    bounds, tuning = node.pool.limit, tuning_of(state, node)
    if not isinstance(bounds, LimitRange):
        return None
    why = tuning.why if tuning and tuning.bounds == bounds else "It has yet to look at its history."
    return f"Today's limit is {daily_limit(state, node)}, from a range of {bounds}. {why}"
