"""The simulator's source that slows under load."""

from datetime import timedelta

import pytest

from orchestrator.tools.simulator.source import Source


def models_of(world, source, *minutes):
    models = [world.model(f"M{number}", minutes=one, manual=True) for number, one in enumerate(minutes)]
    for model in models:
        model.source = source
    return models


def took(run):
    return (run.ended_at - run.started_at) / timedelta(minutes=1)


@pytest.mark.parametrize("saturates_at", range(2, 13))
def test_a_source_gets_the_most_done_where_it_saturates(saturates_at):
    source = Source(saturates_at, serial=0.1)
    assert max(range(1, 30), key=lambda running: running / source.stretch(running)) == saturates_at


def test_a_run_slows_while_another_is_beside_it_and_speeds_up_afterwards(premium):
    long, short = models_of(premium, Source(2, serial=0), 10, 2)  # Two at once take 1.5 times as long.
    first = long.refresh()
    premium.clock.set(premium.time("00:04"))
    second = short.refresh()
    assert (took(first), took(second)) == (11, 3)
    premium.clock.set(premium.time("00:20"))
    assert (took(short.refresh()), took(first)) == (2, 11)


def test_a_cancelled_run_stops_slowing_the_others(premium):
    source = Source(2, serial=0)
    first, second = (model.refresh() for model in models_of(premium, source, 10, 10))
    source.drop(second, premium.time("00:03"))
    assert took(first) == 11
