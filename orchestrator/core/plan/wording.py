"""Which targets people call reports, and what they call the others."""

from collections.abc import Iterable

from orchestrator.core.plan.graph import Graph
from orchestrator.core.plan.types import Address


def is_report(address: Address) -> bool:
    return address.makes == "report"


def done_word(address: Address) -> str:
    """What stands for the state `fresh`. Only what holds data can be fresh."""
    if address.delivers:
        return "sent" if address.delivers == "mail" else "stored"
    return "done" if address.makes == "work" else "fresh"


def noun_for(addresses: Iterable[Address]) -> str:
    return "report" if all(map(is_report, addresses)) else "target"


def noun_for_names(graph: Graph, names: Iterable[str]) -> str:
    """Names that have left the plan do not count."""
    nodes = (graph.nodes.get(graph.key(name)) for name in set(names))
    return noun_for(node.target.address for node in nodes if node)
