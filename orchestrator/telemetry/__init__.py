"""Traces and metrics for Azure Monitor. Without its connection string, nothing is imported or recorded."""

import functools
import logging
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from orchestrator.app import App
from orchestrator.telemetry import flushing
from orchestrator.telemetry.failures import redacted

log = logging.getLogger("orchestrator")

CONNECTION_SETTING = "APPLICATIONINSIGHTS_CONNECTION_STRING"
# These would record whole URLs, a webhook's secret one included, and a span for every storage call.
SILENCED = ("azure_sdk", "flask", "httpx", "httpx2", "requests", "urllib", "urllib3")
P = ParamSpec("P")
T = TypeVar("T")


def invocation(function: Callable[P, T]) -> Callable[P, T]:
    """Wrap an Azure function. With OpenTelemetry on, neither the host nor the worker logs what it raises."""

    @functools.wraps(function)
    def invoke(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            failure = redacted(error)
            log.error("%s failed", function.__name__, exc_info=failure)
            flushing.urgent.set()
            raise failure from failure.__cause__  # So that the host tries the message again.
        finally:
            if os.environ.get(CONNECTION_SETTING, "").strip():
                flushing.flush_if_urgent()

    return invoke


def _prepare_record(record: logging.LogRecord) -> bool:
    """A logging filter: an exception leaves without its secrets, and soon."""
    if record.exc_info and record.exc_info[1]:
        failure = redacted(record.exc_info[1])
        record.exc_info = type(failure), failure, failure.__traceback__
        flushing.urgent.set()
    return True


def attach(app: App) -> None:
    """Call it once, on an app that has not yet done any work. A fault in monitoring never stops the app."""
    connection = app.env.get(CONNECTION_SETTING, "").strip()
    if not connection:
        return
    log.addFilter(_prepare_record)
    try:
        from opentelemetry import metrics, trace

        from orchestrator.telemetry.recorder import Recorder

        # In Azure the Functions worker has set the providers up already.
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            _configure(connection)
    except ImportError:
        log.warning("%s is set, but the `monitor` extra is not installed", CONNECTION_SETTING)
    except ValueError:  # The error's text may quote the key.
        log.warning("%s is not a connection string, so no telemetry is sent", CONNECTION_SETTING)
    else:
        Recorder(app, trace.get_tracer_provider(), metrics.get_meter_provider())


def _configure(connection: str) -> None:
    from azure.monitor.opentelemetry import configure_azure_monitor

    # The default keeps five traces a second, and would drop most of a burst of refreshes.
    os.environ.setdefault("OTEL_TRACES_SAMPLER", "always_on")
    configure_azure_monitor(
        connection_string=connection,
        logger_name=log.name,
        instrumentation_options={name: {"enabled": False} for name in SILENCED},
    )
