"""What has left for Application Insights when a function returns. The exporters never send by themselves."""

import logging
import math
import threading
import traceback
from types import SimpleNamespace

import pytest
from azure.monitor.opentelemetry.exporter.export.logs._exporter import _convert_log_to_envelope
from opentelemetry import _logs, metrics, trace
from opentelemetry.sdk._logs import LoggerProvider, LoggingHandler
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor, InMemoryLogRecordExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExporter, MetricExportResult, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider

from orchestrator import telemetry
from orchestrator.engine.events import Events
from orchestrator.engine.workers.timer import Timer
from orchestrator.errors import UserError
from orchestrator.telemetry import flushing
from orchestrator.telemetry.failures import RedactedError
from tests.support.serve import plan_text, until

pytestmark = pytest.mark.filterwarnings("ignore:.*LoggingHandler.*:DeprecationWarning")
SECRET = "hunter2"


class SentMetrics(MetricExporter):
    def __init__(self):
        super().__init__()
        self.batches, self.answers = [], threading.Event()
        self.answers.set()

    def export(self, metrics_data, **_):
        self.answers.wait()
        [scope] = metrics_data.resource_metrics[0].scope_metrics
        self.batches.append({metric.name for metric in scope.metrics})
        return MetricExportResult.SUCCESS

    def force_flush(self, **_):
        return True

    def shutdown(self, **_):
        pass


@pytest.fixture
def sent(monkeypatch):
    """The providers as the worker sets them up, with exporters in memory."""
    out = SimpleNamespace(metrics=SentMetrics(), logs=InMemoryLogRecordExporter())
    meters = MeterProvider([PeriodicExportingMetricReader(out.metrics, math.inf)], shutdown_on_exit=False)
    loggers = LoggerProvider(shutdown_on_exit=False)
    loggers.add_log_record_processor(BatchLogRecordProcessor(out.logs, schedule_delay_millis=3_600_000))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: TracerProvider(shutdown_on_exit=False))
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
    monkeypatch.setattr(_logs, "get_logger_provider", lambda: loggers)
    monkeypatch.setattr(telemetry.log, "handlers", [LoggingHandler(logging.ERROR, loggers)])
    monkeypatch.setattr(telemetry.log, "filters", [])
    monkeypatch.setattr(flushing, "WAIT_SECONDS", 60)
    monkeypatch.setenv(telemetry.CONNECTION_SETTING, "InstrumentationKey=0")
    flushing.urgent.clear()
    yield out
    out.metrics.answers.set()
    loggers.shutdown()


def break_down(*_):
    try:
        raise OSError(f"https://hooks.example/{SECRET}")
    except OSError as error:
        raise KeyError(SECRET) from error


def only_exception(sent):
    [envelope] = map(_convert_log_to_envelope, sent.logs.get_finished_logs())
    assert envelope.data.base_type == "ExceptionData"
    assert SECRET not in str(envelope.as_dict())
    return envelope.data.base_data.exceptions[0]


@pytest.mark.parametrize(("owner", "method"), [(Timer, "tick"), (Events, "record")])
def test_an_exception_is_sent_without_its_text_and_still_fails_the_call(
    host, sent, monkeypatch, owner, method
):
    monkeypatch.setattr(owner, method, break_down)
    host.storage.queue("job-events").send('{"job": "Load", "status": "ok"}')
    with pytest.raises(RedactedError) as caught:
        host.turn()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    exception = only_exception(sent)
    assert exception.type_name == "KeyError"
    assert "break_down" in exception.stack and "OSError" in exception.stack


def test_an_exception_that_the_web_app_answers_is_sent_too(host, sent, monkeypatch):
    monkeypatch.setattr(Timer, "health", break_down)
    assert host.http("GET", "/api/health").status == 500
    assert only_exception(sent).type_name == "KeyError"


def test_a_setting_that_stops_the_app_from_being_built_is_named(host, sent, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_TICK_SECONDS", "often")
    with pytest.raises(RedactedError):
        host.tick()
    exception = only_exception(sent)
    assert exception.type_name == UserError.__name__ and "ORCHESTRATOR_TICK_SECONDS" in exception.stack


def test_what_an_alert_rule_reads_has_left_when_the_function_returns(host, sent, sim):
    model = sim.powerbi.add_model("Live", sim.powerbi.add_workspace("Reports"), refreshable=False)
    host.json("POST", "/api/plan", {"text": plan_text(targets={"Live": {**model.keys, "after": "load"}})})
    assert sent.metrics.batches == []
    host.tick()
    host.tick()
    [first_tick] = sent.metrics.batches
    assert "orchestrator.tick.duration" in first_tick
    host.storage.queue("job-events").send("noise")
    host.deliver("on_job_event")
    assert "orchestrator.poison" in sent.metrics.batches[-1]
    host.storage.queue("job-events").send('{"job": "load", "status": "ok"}')
    until(
        lambda: host.turn() or "orchestrator.alerts" in sent.metrics.batches[-1], lambda: sent.metrics.batches
    )


def test_a_hung_exporter_does_not_hold_a_tick(host, sent, monkeypatch):
    monkeypatch.setattr(flushing, "WAIT_SECONDS", 0.01)
    sent.metrics.answers.clear()
    host.tick()
    assert sent.metrics.batches == []
    sent.metrics.answers.set()
    until(lambda: sent.metrics.batches, list)
