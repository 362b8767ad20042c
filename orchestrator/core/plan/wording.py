"""Which targets people call reports, and what they call the others."""

from collections.abc import Iterable

from orchestrator.core.plan.types import Address


def is_report(address: Address) -> bool:
    """Read off the `ref`, so that it holds for every stored plan."""
    return address.ref.startswith("powerbi:semantic_model:")


def done_word(address: Address) -> str:
    """What stands for the state `fresh`. Only what holds data can be fresh."""
    if address.delivers:
        return "sent" if address.delivers == "mail" else "stored"
    return "fresh" if is_report(address) or address.ref.startswith("powerbi:dataflow:") else "done"


def noun_for(addresses: Iterable[Address]) -> str:
    return "report" if all(map(is_report, addresses)) else "target"
