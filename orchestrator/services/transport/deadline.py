"""One deadline for all of a call. httpx times each read alone, so a reply that drips would never end."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

CALL_SECONDS = 30.0
_ends_at: ContextVar[float | None] = ContextVar("ends_at", default=None)


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    token = _ends_at.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _ends_at.reset(token)


def seconds_left() -> float:
    """Of this thread's deadline. Outside one, a call gets the usual time."""
    ends_at = _ends_at.get()
    return CALL_SECONDS if ends_at is None else max(ends_at - time.monotonic(), 0)


def in_background(work: Callable[[], T]) -> Future[T]:
    """For work that no time-out can interrupt, so that the caller can stop waiting for it."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
