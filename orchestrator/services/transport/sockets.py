"""Connections on which every step ends by the deadline of the call that uses them."""

import ssl
from typing import Any

import httpcore
import httpx

from orchestrator.services.transport.deadline import in_background, seconds_left

_WRITE_BYTES = 16 * 2**10


def bounded_transport(proxy: str | None) -> httpx.BaseTransport:
    # No cap on connections: calls that hang would use them up. The workers bound the calls.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
    transport = httpx.HTTPTransport(proxy=proxy, retries=0, limits=limits)
    transport._pool._network_backend = _Backend()  # httpx does not pass this option of httpcore's on.
    return transport


def _allowed(timeout: float | None, late: type[Exception]) -> float:
    left = seconds_left()
    if not left:
        raise late
    return min(timeout or left, left)


class _Backend(httpcore.SyncBackend):
    def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *args: Any, **options: Any
    ) -> httpcore.NetworkStream:
        seconds, connect = _allowed(timeout, httpcore.ConnectTimeout), super().connect_tcp
        # A socket's time-out covers neither the look-up of the name nor the sum of its addresses.
        opening = in_background(lambda: connect(host, port, seconds, *args, **options))
        try:
            return _Stream(opening.result(seconds))
        except TimeoutError:
            opening.add_done_callback(lambda late: None if late.exception() else late.result().close())
            raise httpcore.ConnectTimeout from None


class _Stream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream) -> None:
        self._stream = stream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _allowed(timeout, httpcore.ReadTimeout))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for at in range(0, len(buffer), _WRITE_BYTES):
            self._stream.write(buffer[at : at + _WRITE_BYTES], _allowed(timeout, httpcore.WriteTimeout))

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        seconds = _allowed(timeout, httpcore.ConnectTimeout)
        return _Stream(self._stream.start_tls(ssl_context, server_hostname, seconds))

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)
