"""The hand-built loop: every three minutes, start the top rows of a view that is sorted by priority.

It has the two faults of such a flow that show on a night with no failure and no rerun: a model counts against
its first capped source only, and a newly ready model can push a running one out of the top rows.
"""

from collections import Counter

from bench.nights.sources import Case
from bench.nights.stage import Stage
from bench.record import Record

CYCLE_SECONDS = 180


def play(case: Case) -> Record:
    night, stage = case.night, Stage(case.night, case.began)
    owed = sorted(night.models, key=lambda model: model.priority)  # Then as the table lists them.
    started: set[str] = set()
    now = 0
    while owed and now < night.seconds_max:
        now += CYCLE_SECONDS
        stage.go_to(now)
        owed = [model for model in owed if model.name not in started or stage.is_running(model)]
        loaded = {run.job for run in night.job_runs if run.end <= now}
        rows: Counter[str] = Counter()
        for model in owed:
            if not loaded.issuperset(model.after):
                continue
            source = model.pools[:1]
            rows.update(source)
            if model.name not in started and all(rows[pool] <= night.caps[pool] for pool in source):
                stage.refresh(model)
                started.add(model.name)
    return stage.record()
