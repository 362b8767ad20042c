"""However the queue reorders and repeats a job's events, the job ends up in the same state."""

from datetime import timedelta
from random import Random

import pytest

from tests.support.world import MONDAY, World


@pytest.mark.parametrize("seed", range(150))
def test_a_jobs_state_does_not_depend_on_the_order_of_arrival(seed):
    rng, events = Random(seed), []
    with_ids, with_start = rng.random() < 0.5, rng.random() < 0.5
    runs = [rng.choice(["succeeded", "succeeded", "failed", None]) for _ in range(rng.randint(1, 5))]
    for number, status in enumerate(runs):
        start = MONDAY + timedelta(hours=number)
        known = {"run_id": str(number)} if with_ids else {}
        events.append(("started", known | {"started_at": start}))
        if status:
            times = {"ended_at": start + timedelta(minutes=30)} | (
                {"started_at": start} if with_start else {}
            )
            events.append((status, known | times))
    events += rng.sample(events, len(events) // 2)
    rng.shuffle(events)
    world = World(start=MONDAY + timedelta(hours=5), ORCHESTRATOR_LOOK_TICKS="0")
    for status, fields in events:
        world.report("dwh", status, **fields)
    (job,) = world.app.views.overview().jobs
    successes = [
        MONDAY + timedelta(hours=n, minutes=30) for n, status in enumerate(runs) if status == "succeeded"
    ]
    # A run with an id holds until the timeout. Without one, a later run supersedes it.
    state = "running" if with_ids and None in runs else runs[-1] or "running"
    assert (job.state, job.succeeded_at) == (state, max(successes, default=None))


def test_a_late_start_takes_the_end_that_was_paired_with_a_run_that_never_ended(world):
    world.model("Sales", after="dwh")
    world.started("dwh", started_at=MONDAY).at("01:10").succeeded("dwh")
    world.started("dwh", started_at=MONDAY + timedelta(hours=1)).at("02:00")
    assert (world.app.views.overview().jobs[0].state, world.state("Sales")) == ("succeeded", "fresh")
