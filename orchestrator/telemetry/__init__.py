"""Traces and metrics for Azure Monitor. Without its connection string, nothing is imported or recorded."""

import logging
import os

from orchestrator.app import App

log = logging.getLogger("orchestrator")

CONNECTION_SETTING = "APPLICATIONINSIGHTS_CONNECTION_STRING"
# These would record whole URLs, a webhook's secret one included, and a span for every storage call.
SILENCED = ("azure_sdk", "flask", "httpx", "httpx2", "requests", "urllib", "urllib3")


def attach(app: App) -> None:
    """Call it once, on an app that has not yet done any work. A fault in monitoring never stops the app."""
    connection = app.env.get(CONNECTION_SETTING, "").strip()
    if not connection:
        return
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
