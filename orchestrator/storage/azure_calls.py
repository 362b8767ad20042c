"""What every call to Azure Storage shares: the clients' options, and errors that hold no secret."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests.adapters
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError

from orchestrator.storage.base import StorageError

# The SDK logs two long records a call at INFO, and the Functions host would bill for every one.
_SDK_LOG = logging.getLogger("orchestrator.storage.http")
_SDK_LOG.setLevel(logging.WARNING)

_CONNECTIONS = 32  # The default keeps 10, and with more threads each extra call opens a new connection.

# Only the table client uses these: the queue client waits 15 s before its first retry.
READ_OPTIONS: dict[str, Any] = {"retry_total": 2, "retry_backoff_factor": 0.1}


def client_options() -> dict[str, Any]:
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS))
    return {
        "session": session,
        "connection_timeout": 5,
        "read_timeout": 20,
        # A retried write can report a conflict with itself, so the caller decides what to do after an error.
        "retry_total": 0,
        "logger": _SDK_LOG,
    }


def error_code(error: HttpResponseError) -> str:
    code = getattr(error, "error_code", None) or ""
    return str(getattr(code, "value", code))


@contextmanager
def reporting(action: str) -> Iterator[None]:
    """Turn any failure into a StorageError. The SDK's own text can quote a URL with its signature."""
    try:
        yield
    except StorageError:
        raise
    except Exception as error:  # A broken reply surfaces as whatever the SDK's parsers raise.
        raise StorageError(f"Azure Storage could not {action}: {_cause(error)}.") from None


def _cause(error: Exception) -> str:
    if isinstance(error, HttpResponseError) and (error.status_code or 0) >= 300:
        answer = f"it answered {error.status_code} {error_code(error)}".rstrip()
        if error.status_code in (401, 403):
            return f"{answer}; check the key or the identity's data roles, and the account's network rules"
        return answer
    if isinstance(error, ClientAuthenticationError):
        return "no token was issued; check the managed identity, or sign in with `az login`"
    return f"no usable reply came ({type(error).__name__}); check the address and the network"
