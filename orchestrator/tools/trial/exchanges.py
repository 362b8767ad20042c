"""Two transports: one writes down each call to Power BI, and one answers from what was written."""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import httpx
from pydantic import BaseModel

from orchestrator.core.remote import Fault, Problem
from orchestrator.services.base import Context, ServiceError
from orchestrator.services.powerbi.catalog import powerbi_api
from orchestrator.tools.simulator.clock import VirtualClock

_ROOT = "/v1.0/myorg"
_HEADERS_KEPT = ("location", "requestid", "retry-after", "x-ms-request-id")


class Exchange(BaseModel):
    """One call. No header of the request is kept, so the token never gets here."""

    at: datetime
    method: str
    path: str  # After /v1.0/myorg.
    request: Any = None
    status: int | None = None
    headers: dict[str, str] = {}
    reply: Any = None  # Its JSON, or else its text.
    fault: Fault | None = None  # Set when no reply came.

    @property
    def says_shared(self) -> bool:
        return isinstance(self.reply, dict) and self.reply.get("isOnDedicatedCapacity") is False


def _path(request: httpx.Request) -> str:
    return request.url.raw_path.decode().partition(_ROOT)[2]


def _response(exchange: Exchange) -> httpx.Response:
    reply = exchange.reply
    text = reply if isinstance(reply, str) else "" if reply is None else json.dumps(reply)
    assert exchange.status is not None
    return httpx.Response(exchange.status, headers=exchange.headers, stream=httpx.ByteStream(text.encode()))


class Recorder(httpx.BaseTransport):
    """Passes each call on with the context's own identity. The caller sees only what a replay would show."""

    def __init__(self, context: Context) -> None:
        self._api, self._clock = powerbi_api(context), context.clock
        self.exchanges: list[Exchange] = []

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        method, path, body = request.method, _path(request), json.loads(request.read() or "null")
        call = {"method": method, "path": path, "request": body}
        try:
            reply = self._api.send(method, path, json=body, start=method == "POST")
        except ServiceError as error:
            self.exchanges.append(Exchange(at=self._clock(), fault=error.problem.fault, **call))
            raise
        headers = {name: reply.headers[name] for name in _HEADERS_KEPT if name in reply.headers}
        said = reply.json() if isinstance(reply.json(), dict | list) else reply.text or None
        exchange = Exchange(at=self._clock(), status=reply.status, headers=headers, reply=said, **call)
        self.exchanges.append(exchange)
        return _response(exchange)


class Player(httpx.BaseTransport):
    """Gives each path's replies in their order. The last reply to a read repeats; a start's never does."""

    def __init__(self, exchanges: Sequence[Exchange], clock: VirtualClock) -> None:
        self._clock = clock
        self._left: dict[tuple[str, str], deque[Exchange]] = defaultdict(deque)
        for exchange in exchanges:
            self._left[exchange.method, exchange.path].append(exchange)
        self.exchanges: list[Exchange] = []
        self.unrecorded: list[str] = []  # Calls that the code made, and the recording cannot answer.

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        left = self._left[request.method, _path(request)]
        if not left:
            self.unrecorded.append(f"{request.method} {_path(request)}")
            raise ServiceError.permanent("The recording has no such call.", "NotRecorded")
        exchange = left.popleft() if len(left) > 1 or request.method != "GET" else left[0]
        self._clock.set(max(self._clock(), exchange.at))
        self.exchanges.append(exchange.model_copy(update={"request": json.loads(request.read() or "null")}))
        if exchange.fault:
            raise ServiceError(Problem(exchange.fault, "No reply came."))
        return _response(exchange)
