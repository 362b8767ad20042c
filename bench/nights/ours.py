"""The real engine, with its timer firing on every tick of the night."""

from dataclasses import dataclass

from bench import rig
from bench.nights.sources import Case
from bench.nights.stage import Stage
from bench.record import Record
from orchestrator.core.plan.names import key_of
from orchestrator.storage.memory import MemoryStorage


@dataclass(frozen=True)
class Played:
    record: Record
    forecast_errors: list[float | None]  # Seconds, for each report still to come; None if it had no forecast.


def play(case: Case, **settings: str) -> Played:
    night, stage = case.night, Stage(case.night, case.began)
    app = rig.engine(MemoryStorage(stage.clock), stage.simulator, **settings)
    rig.apply(app, night.plan())
    app.history.load(case.history)
    reports, tick, now = night.reports(), app.settings.tick.total_seconds(), 0.0
    made_at, forecast = case.warehouse_done, None
    while now < night.seconds_max and (reports or app.ledger.cache.state.active or app.ledger.cache.ready):
        now += tick
        while reports and reports[0][0] <= now:
            at, number, status = reports.pop(0)
            stage.go_to(max(at, 0) + 1e-6)  # The clock counts microseconds, and must not round down.
            rig.enqueue(app, night.job_runs[number].job, status, str(number))
            app.pump.drain()
            if at == made_at:
                forecast = app.forecaster.current()
        stage.go_to(now + 1e-6)
        app.timer.tick()
        app.pump.drain()
    assert forecast is not None
    record = stage.record()
    expected = {key: (one.ends_at - case.began).total_seconds() for key, one in forecast.targets.items()}
    errors = [
        expected[key] - refresh.end if (key := key_of(refresh.model)) in expected else None
        for refresh in record.refreshes
        if refresh.end > made_at
    ]
    return Played(record, errors)
