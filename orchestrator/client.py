"""Report jobs to the orchestrator from Python.

    with Client().job("[DWH] Final") as run:
        run.partitions = load_the_warehouse()

This file needs only the standard library, so it can be copied to a machine, or into Airflow, on its own.
"""

import http.client
import json
import logging
import os
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

DEFAULT_URL = "http://127.0.0.1:7071"
_WAIT_SECONDS_MAX = 30

log = logging.getLogger(__name__)


class ClientError(Exception):
    """The call failed. `status` is the reply's HTTP status, or None when there was no reply."""

    def __init__(self, message: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after  # None when trying again cannot help.


@dataclass
class Run:
    """What a `with client.job(...)` block may fill in for its last event."""

    run_id: str
    status: str = "succeeded"  # Set it to "skipped" when there was nothing to do.
    message: str = ""
    partitions: list[Any] | None = None
    files: list[Any] | None = None
    parameters: dict[str, Any] = field(default_factory=dict)
    tables: list[Any] | None = None  # Those that are built: names, or {"name", "status", "changed"}.
    partial: bool | None = None  # True when the run sets out to build only some of the job's tables.
    extra: dict[str, Any] = field(default_factory=dict)  # Any other keys of the event.


@dataclass(frozen=True)
class Client:
    url: str = field(default_factory=lambda: os.environ.get("ORCHESTRATOR_URL") or DEFAULT_URL)
    key: str | None = field(default_factory=lambda: os.environ.get("ORCHESTRATOR_KEY"), repr=False)
    attempts: int = 6  # Half a minute of waits in all, which outlasts a restart.
    timeout: float = 30
    headers: Callable[[], Mapping[str, str]] = dict  # Asked at each call, since tokens expire.
    sleep: Callable[[float], None] = time.sleep

    def report(self, job: str, status: str, **fields: Any) -> dict[str, Any]:
        """Send one event; `fields` are its other keys. Raises ClientError when it was not accepted."""
        return self.send(_stamped(job, status, fields))

    def send(self, events: Any, *, job: str | None = None) -> dict[str, Any]:
        """Post an event, a list of them, or a file's bytes in any known dialect, with retries."""
        return self.request("POST", "/api/events", query={"job": job}, body=events, attempts=self.attempts)

    @contextmanager
    def job(self, name: str, *, run_id: str | None = None, **fields: Any) -> Iterator[Run]:
        """Report the block's start and its end. A report that fails is logged and never stops the block.

        `tables` given here are those that the block is to build, so they fail if it does.
        """
        if fields.get("parts") and not run_id:
            log.warning("The parts of %r need one run_id between them; this one is reported as a run", name)
            fields = {**fields, "part": None, "parts": None}
        planned = fields.pop("tables", None)
        run = Run(run_id or uuid.uuid4().hex, **{k: fields.pop(k) for k in _RUN_FIELDS if k in fields})
        fields = {**fields, "run_id": run.run_id, "started_at": _now(), "partial": run.partial}
        # Few attempts: the job is waiting, and its last event carries the start too.
        self._report_or_log(name, "started", fields, min(2, self.attempts))
        try:
            yield run
        except BaseException as error:
            if not (isinstance(error, SystemExit) and not error.code):
                run.status = "cancelled" if isinstance(error, KeyboardInterrupt) else "failed"
                run.message = f"{type(error).__name__}: {error}"
            raise
        finally:
            fields.update({key: getattr(run, key) for key in _RUN_FIELDS})
            if run.tables is None:
                fields["tables"] = _planned_tables(planned, run.status)
            self._report_or_log(name, run.status, {**fields, **run.extra}, self.attempts)

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        attempts: int = 1,
    ) -> dict[str, Any]:
        """Call any route. Give `attempts` only where a repeat is harmless."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        try:
            url = self._base() + path + (f"?{urllib.parse.urlencode(given, doseq=True)}" if given else "")
        except UnicodeEncodeError as error:
            raise ClientError(f"{error.object!a} is not valid text; save the script as UTF-8") from None
        data = body if body is None or isinstance(body, bytes) else _encoded(body)
        for attempt in range(attempts - 1):
            try:
                return self._once(method, url, data)
            except ClientError as error:
                if error.retry_after is None:
                    raise
                if attempt == 0:  # Half a minute of silence looks like a hang.
                    log.warning("Trying again: %s", error)
                self.sleep(min(max(2**attempt, error.retry_after), _WAIT_SECONDS_MAX))
        return self._once(method, url, data)

    def _report_or_log(self, job: str, status: str, fields: dict[str, Any], attempts: int) -> None:
        try:
            reply = self.request("POST", "/api/events", body=_stamped(job, status, fields), attempts=attempts)
        except ClientError as error:
            log.warning("Could not report %r as %s: %s", job, status, error)
        else:
            for warning in reply.get("warnings", ()) if status == "started" else ():
                log.warning("%s", warning)

    def _base(self) -> str:
        base = self.url.strip().rstrip("/")
        if not base.startswith(("http://", "https://")) or any(mark in base for mark in "?#@ "):
            # The value is not shown: it may be a pasted URL with a key in it.
            raise ClientError("the orchestrator's URL must look like https://NAME.azurewebsites.net")
        return base.removesuffix("/api/events").removesuffix("/api")

    def _once(self, method: str, url: str, data: bytes | None) -> dict[str, Any]:
        headers = {"Accept": "application/json", "Content-Type": "application/json", **self.headers()}
        if key := (self.key or "").strip():
            if not (key.isascii() and key.isprintable()):
                raise ClientError("the key holds a line break or another character that no key has")
            headers["x-api-key"] = key
        try:
            try:
                reply = _opener(url).open(
                    urllib.request.Request(url, data, headers, method=method), timeout=self.timeout
                )
            except urllib.error.HTTPError as refusal:
                reply = refusal
            with reply:
                return _answer(reply.status, reply.read(), reply.headers.get("Retry-After", ""))
        except (ValueError, http.client.InvalidURL):
            raise ClientError(f"{self._base()} is not a valid URL") from None
        except (OSError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise ClientError(
                f"no answer from the orchestrator at {self._base()}: {cause}", None, 0
            ) from None


_RUN_FIELDS = ("message", "partitions", "files", "parameters", "tables", "partial")


def _planned_tables(tables: Any, status: str) -> Any:
    """The tables that a run was to build, each with the run's own outcome."""
    if status == "succeeded" or not isinstance(tables, list | tuple | set | frozenset):
        return tables if status == "succeeded" else None
    return [{**(one if isinstance(one, dict) else {"name": one}), "status": status} for one in tables]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the key to another host, and turn a POST into a GET that seems to succeed."""

    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def _opener(url: str) -> urllib.request.OpenerDirector:
    is_local = urllib.parse.urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
    return urllib.request.build_opener(_NoRedirects, urllib.request.ProxyHandler({} if is_local else None))


def _answer(status: int, body: bytes, retry_after: str) -> dict[str, Any]:
    try:
        answer = json.loads(body)
    except ValueError:
        answer = None
    if 200 <= status < 300 and isinstance(answer, dict):
        return answer
    if isinstance(answer, dict) and answer.get("error"):
        message = str(answer["error"])
    elif status < 400:
        message = (
            f"the reply ({status}) is not the orchestrator's; check the URL, and whether it needs sign-in"
        )
    else:
        message = f"the orchestrator answered {status} {http.client.responses.get(status, '')}".strip()
    passing = status in (408, 429) or status >= 500
    raise ClientError(
        message, status, (int(retry_after) if retry_after.isdecimal() else 0) if passing else None
    )


def _now() -> datetime:
    return datetime.now().astimezone()


def _stamped(job: str, status: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Fix the event's id and time before the first attempt, so that a retry is a repeat, not a new load."""
    event = {
        "job": job,
        "status": status,
        **{key: value for key, value in fields.items() if value is not None},
    }
    moment = "started_at" if status == "started" else "ended_at"
    if not event.get(moment):
        event[moment] = _now()
        event.setdefault("id", uuid.uuid4().hex)
    return event


def _encoded(body: Any) -> bytes:
    def spelt(value: object) -> object:
        if isinstance(value, set | frozenset):
            return list(value)
        return value.isoformat() if isinstance(value, date) else str(value)

    try:
        return json.dumps(body, default=spelt).encode()
    except (TypeError, ValueError) as error:
        raise ClientError(f"the event cannot be written as JSON: {error}") from None
