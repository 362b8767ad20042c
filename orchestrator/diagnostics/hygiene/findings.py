"""What an audit can find."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Check(StrEnum):
    """In the order shown: what keeps a report stale comes first."""

    DEAD_INPUT = "dead_input"
    MISSING = "missing"
    FAILING = "failing"
    SCHEDULE_ON = "schedule_on"
    DIRECT_LAKE = "direct_lake"
    RAN_DURING_LOAD = "ran_during_load"
    SLOWER = "slower"
    UNREAD = "unread"


TITLES = {
    Check.DEAD_INPUT: "Inputs that no longer run",
    Check.MISSING: "Targets that no longer exist, or are out of reach",
    Check.FAILING: "Targets failing for days",
    Check.SCHEDULE_ON: "Models whose own schedule is still on",
    Check.DIRECT_LAKE: "Direct Lake models that update themselves",
    Check.RAN_DURING_LOAD: "Refreshes that ran during a load",
    Check.SLOWER: "Durations that have doubled",
    Check.UNREAD: "Targets that could not be checked",
}
ASKED_OF_THE_SERVICE = frozenset({Check.MISSING, Check.SCHEDULE_ON, Check.DIRECT_LAKE, Check.UNREAD})


@dataclass(frozen=True, slots=True)
class Finding:
    check: Check
    subject: str
    message: str
    advice: str = ""
    type: Literal["job", "target"] = "target"
    switchable: bool = False  # A schedule that we can turn off, as far as we can tell.
