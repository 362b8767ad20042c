"""From a range of dates to the partitions that hold it."""

from datetime import date, timedelta

from orchestrator.services.base import ServiceError
from orchestrator.services.powerbi.partitions.policy import Grain, Period
from orchestrator.services.powerbi.partitions.rules import ChangeRules

_CODE = "NoSuchPartition"
_DAY = timedelta(days=1)


def periods(rules: ChangeRules, first: date, last: date, today: date) -> list[Period]:
    """The partitions that hold these dates today, oldest first. Every date must have one."""
    assert rules.policy is not None
    layout = rules.policy.layout(today)
    if first < layout.start:
        raise ServiceError.permanent(
            f"{first} is older than the model's archive, which begins on {layout.start}.", _CODE
        )
    if last >= layout.end:
        lacks = layout.lacks(Period(last, Grain.DAY))
        advice = "Run an ordinary refresh of the model, and put its date in `changes.policy.applied_on`."
        raise ServiceError.permanent(
            f"{last} is later than the model's newest partition, which ends on {layout.end - _DAY}.",
            _CODE,
            advice if lacks else "",
        )
    found = layout.covering(Period(first, Grain.DAY))
    while found[-1].end <= last:
        found += layout.covering(Period(found[-1].end, Grain.DAY))
    return found
