"""Threads for calls to services, shared so that calls which hang cannot hold up the others."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from orchestrator.core.plan.types import Address

T = TypeVar("T")

LANE_THREADS_MAX = 100
THREADS_MAX = 400
PACE_SECONDS = 0.1  # A call that has run this long lets the next one begin beside it.
SLOW_SECONDS = 5.0  # After so slow a call, its target goes last.


def lane_of(address: Address) -> str:
    """A lane is a workspace, or a whole service if that has none."""
    return f"{address.service}/{address.spec.get('workspace', '')}"


@dataclass(eq=False)
class _Call(Generic[T]):
    address: Address
    name: Hashable
    work: Callable[[], T]
    future: Future[T] = field(default_factory=Future)
    began: float | None = None

    def has_run(self, seconds: float) -> bool:
        return self.began is not None and time.monotonic() - self.began >= seconds


class Lanes(Generic[T]):
    """Begins `width` calls at a time, the least busy lane first. No lane can take every thread."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._changed = threading.Condition()
        self._open: dict[Hashable, _Call[T]] = {}
        self._waiting: dict[tuple[bool, str], deque[_Call[T]]] = {}  # By "was slow", and lane.
        self._running: set[_Call[T]] = set()
        self._threads: Counter[str] = Counter()  # By lane.
        self._slow: set[str] = set()  # The refs of the targets whose last call was slow.
        self._dispatching = False

    def submit(self, address: Address, name: Hashable, work: Callable[[], T]) -> Future[T]:
        """A call of the same name that still waits, or that hangs, stands for this one."""
        context = copy_context()  # The call stays in its invocation's trace.
        with self._changed:
            same = self._open.get(name)
            if same and (same.began is None or same.has_run(SLOW_SECONDS)):
                return same.future
            call = self._open[name] = _Call(address, name, lambda: context.run(work))
            self._waiting.setdefault((address.ref in self._slow, lane_of(address)), deque()).append(call)
            if not self._dispatching:
                threading.Thread(target=self._dispatch, name="lanes", daemon=True).start()
                self._dispatching = True
            self._changed.notify_all()
            return call.future

    def close(self, patience: float) -> bool:
        """Drop the calls that wait. False if those under way have not ended in `patience` seconds."""
        with self._changed:
            for calls in self._waiting.values():
                for call in calls:
                    call.future.cancel()
            self._waiting.clear()
            self._open.clear()
            return self._changed.wait_for(lambda: not self._running, patience)

    def _dispatch(self) -> None:
        with self._changed:
            try:
                while self._waiting:
                    if call := self._next():
                        threading.Thread(target=self._run, args=(call,), name="call", daemon=True).start()
                        call.began = time.monotonic()
                        self._running.add(call)
                        self._threads[lane_of(call.address)] += 1
                    else:
                        self._changed.wait(PACE_SECONDS / 2)
            finally:
                self._dispatching = False

    def _next(self) -> _Call[T] | None:
        recent = sum(not call.has_run(PACE_SECONDS) for call in self._running)
        if recent >= self._width or len(self._running) >= THREADS_MAX:
            return None
        # Targets that were slow leave half of the threads, and of their lane's, to the others.
        crowded = len(self._running) >= THREADS_MAX // 2
        free = [
            (slow, lane)
            for slow, lane in self._waiting
            if self._threads[lane] < (LANE_THREADS_MAX // 2 if slow else LANE_THREADS_MAX)
            if not (slow and crowded)
        ]
        if not free:
            return None
        chosen = min(free, key=lambda one: (one[0], self._threads[one[1]]))
        calls = self._waiting.pop(chosen)
        call = calls.popleft()
        if calls:
            self._waiting[chosen] = calls  # It goes to the back, so that equal lanes take turns.
        return call

    def _run(self, call: _Call[T]) -> None:
        try:
            call.future.set_result(call.work())
        except Exception as error:
            call.future.set_exception(error)
        finally:
            with self._changed:
                self._running.discard(call)
                self._threads[lane_of(call.address)] -= 1
                if self._open.get(call.name) is call:
                    del self._open[call.name]
                (self._slow.add if call.has_run(SLOW_SECONDS) else self._slow.discard)(call.address.ref)
                self._changed.notify_all()
