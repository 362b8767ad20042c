"""Which targets people call reports, and what they call the others."""

from collections.abc import Iterable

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
