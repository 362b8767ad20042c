"""A company with one pool, on a source that slows under load."""

import random
from dataclasses import dataclass

from bench.night import WORKSPACE, model_id
from bench.nights.sources import VARIATION

POOL, MAIN_JOB, LATER_JOB = "source", "warehouse", "extras"
NIGHTS = 8
NIGHT_VARIATION = 0.1  # All of a night's refreshes share this, on top of their own.


@dataclass(frozen=True)
class Model:
    name: str
    priority: int
    job: str
    usual: float  # Seconds, alone.
    seconds: list[float]  # Alone, on each night.


@dataclass(frozen=True)
class Company:
    saturates_at: float
    serial: float
    models: list[Model]
    later_by: list[float]  # On each night, the seconds from the main job's end to the other's.

    def plan(self, limit: object, stretch: float | None = None) -> dict[str, object]:
        """With `stretch`, the plan gives each model's usual duration, in place of a history."""
        targets = {
            model.name: {
                "workspace": WORKSPACE,
                "id": model_id(number),
                "after": model.job,
                "priority": model.priority,
                "pools": POOL,
            }
            | ({"usual_duration": f"{round(model.usual * stretch)}s"} if stretch else {})
            for number, model in enumerate(self.models)
        }
        return {"pools": {POOL: {"limit": limit}}, "targets": targets}


def generated(seed: int) -> Company:
    chance = random.Random(f"contention {seed}")
    nights = [chance.uniform(1 - NIGHT_VARIATION, 1 + NIGHT_VARIATION) for _ in range(NIGHTS)]
    models = []
    for number in range(chance.randint(20, 50)):
        long = chance.random() < 0.1
        usual = 60 * (chance.uniform(10, 20) if long else 3 * chance.lognormvariate(0, 0.6))
        seconds = [usual * night * chance.uniform(1 - VARIATION, 1 + VARIATION) for night in nights]
        priority, job = (
            chance.choices([1, 2, 3], [20, 35, 45])[0],
            chance.choices([MAIN_JOB, LATER_JOB], [3, 1])[0],
        )
        models.append(Model(f"model {number:02}", priority, job, usual, seconds))
    later = chance.uniform(300, 1200)
    later_by = [later * chance.uniform(1 - VARIATION, 1 + VARIATION) for _ in nights]
    return Company(chance.uniform(2, 12), chance.uniform(0, 0.2), models, later_by)
