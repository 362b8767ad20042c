"""On which days the plan expects a target to refresh, and by when."""

from collections.abc import Callable
from datetime import date, datetime

from orchestrator.core.plan.calendar import DAY, SECOND, is_expected, last_expected
from orchestrator.core.plan.days import DaySet
from orchestrator.core.plan.graph import Edge, Graph, Node


def is_expected_on(graph: Graph, node: Node, day: date, upstream: Callable[[str], bool]) -> bool:
    """`upstream` gives the same answer for a target among its inputs, by key."""
    target, calendar = node.target, graph.calendar_of(node.key)
    if any(isinstance(days, DaySet) and days.includes(day, calendar.holidays) for days in target.blackout):
        return False
    if target.schedule:
        last = calendar.last_fire(target.schedule, calendar.end(day) - SECOND)
        return last is not None and last >= calendar.start(day)
    needed = [edge for edge in node.edges if not edge.rule.optional] or node.edges
    return not needed or any(
        upstream(edge.key) if edge.is_target else is_expected(graph.jobs[edge.key].job, day)
        for edge in needed
    )


def groups_between_loads(graph: Graph, node: Node, day: date) -> list[tuple[Edge, ...]]:
    """The required jobs, such as a monthly one, of which the plan promises no usable load on that day."""
    calendar = graph.calendar_of(node.key)

    def is_between_loads(edge: Edge) -> bool:
        if edge.is_target or edge.rule.optional or is_expected(graph.jobs[edge.key].job, day):
            return False
        last, max_age = last_expected(graph.jobs[edge.key].job, day), edge.rule.max_age
        may_be_too_old = bool(max_age and day + DAY - last > max_age)
        return may_be_too_old or last < calendar.day_of(node.added_at)

    return [group for group in node.groups if all(map(is_between_loads, group))]


def deadline_holds(node: Node, at: datetime) -> bool:
    """A deadline does not hold if it had passed when it was set."""
    since = node.timing.deadline_since or node.added_at
    return at > since and not (node.target.manual or node.target.deactivated)


def deadlines_on(graph: Graph, day: date) -> dict[str, datetime]:
    """By key, for the targets that are expected on that day."""
    expected: dict[str, bool] = {}
    for key in graph.rank:
        expected[key] = is_expected_on(graph, graph.nodes[key], day, expected.__getitem__)
    times = (
        (node, graph.calendar_of(node.key).at(day, node.target.deadline))
        for node in graph.with_deadline
        if node.target.deadline and expected[node.key]
    )
    return {node.key: at for node, at in times if deadline_holds(node, at)}
