"""Send urgent telemetry before a function returns. The host kills an idle worker, so no exit hook runs."""

import logging
import threading

log = logging.getLogger("orchestrator")

WAIT_SECONDS = 2.0
urgent = threading.Event()  # Set once something is recorded that must not wait for the exporter's next turn.


def flush_if_urgent() -> None:
    """The exporter has time limits of its own, in minutes, so it runs on a thread that we can leave."""
    if urgent.is_set():
        urgent.clear()
        sender = threading.Thread(target=_flush, name="flush", daemon=True)
        sender.start()
        sender.join(WAIT_SECONDS)


def _flush() -> None:
    try:
        from opentelemetry import _logs, metrics

        for provider in (metrics.get_meter_provider(), _logs.get_logger_provider()):
            if force_flush := getattr(provider, "force_flush", None):  # One that was never set up has none.
                force_flush()
    except Exception as error:
        log.warning("telemetry could not be sent: %s", type(error).__name__)
