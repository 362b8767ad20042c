"""The two nights, and what an orchestrator must offer to be measured on one."""

import random
from pathlib import Path
from typing import Protocol

from bench.night import JobRun, Model, Night, model_id

POOL = "powerbi"


class Driver(Protocol):
    def start(self, night: Night, powerbi_url: str, folder: Path) -> None:
        """Return once it is idle and ready. `powerbi_url` stands for https://api.powerbi.com."""

    def job_started(self, job: str, run_id: str) -> None: ...

    def job_succeeded(self, job: str, run_id: str) -> None: ...

    def stop(self) -> None:
        """End every process that `start` began, even if it failed half way."""


_MODELS = (
    ("ledger", 10, ("finance",), 1),
    ("sales", 14, ("warehouse",), 1),
    ("stock", 10, ("warehouse",), 1),
    ("customers", 20, ("warehouse",), 2),
    ("suppliers", 11, ("warehouse",), 2),
    ("returns", 12, ("warehouse",), 2),
    ("margin", 13, ("warehouse", "finance"), 3),
    ("budget", 10, ("warehouse", "finance"), 3),
)

# For the default set-ups, which take too long over a refresh to play the busy night. The rerun of `finance`
# begins while `margin` and `budget` wait for a place, so they must hold back until it ends.
SMALL_NIGHT = Night(
    models=tuple(
        Model(name, model_id(number), seconds, after, priority, (POOL,))
        for number, (name, seconds, after, priority) in enumerate(_MODELS, 1)
    ),
    job_runs=(JobRun("finance", 0, 2), JobRun("warehouse", 1, 24), JobRun("finance", 32, 90)),
    caps={POOL: 2},
    seconds_max=165,
)


_FEEDS, _FEED_LOADS, _FEED_GAP_SECONDS = 10, 20, 3.1
_QUEUED, _CAP = 27, 4


def _busy_night() -> Night:
    """First single loads, which show the delay from an event. Then a queue, which shows the hand-over.

    The two do not overlap, so that a peer seldom has to start several processes at once. Times are not
    whole seconds, so that they fall anywhere between two polls.
    """
    chance = random.Random(1)
    models = [Model(f"single_{n}", model_id(n), 1.0, (f"feed_{n}",), 1) for n in range(_FEEDS)]
    ends = [3 + number * _FEED_GAP_SECONDS for number in range(_FEED_LOADS)]
    runs = [JobRun(f"feed_{number % _FEEDS}", end - 1, end) for number, end in enumerate(ends)]
    for number in range(_QUEUED):
        # Two models come to the front of the queue while `finance` runs again, and must hold back.
        after = ("warehouse", "finance") if number in (6, 7) else ("warehouse",)
        priority, seconds = 1 + (number >= 6) + (number >= 8), round(chance.uniform(6, 12), 2)
        models.append(Model(f"queued_{number:02}", model_id(100 + number), seconds, after, priority, (POOL,)))
    landed = ends[-1] + 6
    runs += [
        JobRun("finance", 0, 0.5),
        JobRun("warehouse", 0, landed),
        JobRun("finance", landed + 4, landed + 30),
    ]
    return Night(tuple(models), tuple(runs), {POOL: _CAP}, seconds_max=300)


BUSY_NIGHT = _busy_night()
