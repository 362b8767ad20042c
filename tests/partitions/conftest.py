from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from orchestrator.core.remote import Fault
from orchestrator.services.base import Context, ServiceError, Work
from orchestrator.services.powerbi.partitions import ChangeRules, choose

NOW = datetime(2026, 3, 2, 5, tzinfo=UTC)


@pytest.fixture
def env():
    return {}


@pytest.fixture
def chosen(env):
    """Choose on 2 March 2026, by rules that went through the plan's stored form."""

    def run(rules, *loads, **work):
        stored = ChangeRules(**rules).model_dump(mode="json")
        work = Work(
            "Sales", "r", NOW.date(), ZoneInfo("Europe/Madrid"), timedelta(hours=1), loads=loads, **work
        )
        return choose(ChangeRules.model_validate(stored), work, Context(env, lambda: NOW))

    return run


@pytest.fixture
def stopped(chosen):
    """The message of a choice that must stop for good, with advice."""

    def run(*arguments, **work):
        with pytest.raises(ServiceError) as caught:
            chosen(*arguments, **work)
        assert caught.value.problem.fault is Fault.PERMANENT
        assert caught.value.problem.advice
        return caught.value.problem.message

    return run
