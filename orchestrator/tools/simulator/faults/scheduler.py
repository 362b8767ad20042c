"""Run many tasks on one virtual clock, switching between them wherever one pauses."""

import heapq
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import count

from greenlet import getcurrent, greenlet

from orchestrator.tools.simulator.clock import VirtualClock


class Scheduler:
    def __init__(self, clock: VirtualClock) -> None:
        self.clock = clock
        self._agenda: list[tuple[datetime, int, greenlet]] = []
        self._order = count()
        self._main = getcurrent()

    def spawn(self, at: datetime, task: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (max(at, self.clock()), next(self._order), greenlet(task, self._main)))

    def sleep(self, seconds: float) -> None:
        """Inside a task: let everything that is due in this time happen first."""
        until = self.clock() + timedelta(seconds=seconds)
        if self._agenda and self._agenda[0][0] <= until:
            heapq.heappush(self._agenda, (until, next(self._order), getcurrent()))
            self._main.switch()
        else:
            self.clock.set(until)

    def run(self) -> None:
        """Until every task has ended."""
        while self._agenda:
            at, _, task = heapq.heappop(self._agenda)
            self.clock.set(at)
            task.switch()
