"""A source that slows under load, by the Universal Scalability Law."""

from datetime import datetime, timedelta

from orchestrator.tools.simulator.base import SimRun


class Source:
    """Give it to the models that read it. Their `duration` is then what a refresh takes alone.

    It gets the most work done with `saturates_at` refreshes at once. `serial` is the share of a refresh's
    work that cannot overlap another's. Both may be set again between nights.
    """

    def __init__(self, saturates_at: float, serial: float = 0.05) -> None:
        self.saturates_at, self.serial = saturates_at, serial
        self._left: dict[SimRun, float] = {}  # The seconds of work that each run had left at `_at`.
        self._at: datetime | None = None

    def stretch(self, running: int) -> float:
        """How many times as long a refresh takes while so many run."""
        crosstalk = (1 - self.serial) / self.saturates_at**2
        return 1 + self.serial * (running - 1) + crosstalk * running * (running - 1)

    def add(self, run: SimRun) -> None:
        """A run begins, and moves the end of every run that it meets."""
        self._work_until(run.started_at)
        self._left[run] = (run.ended_at - run.started_at).total_seconds()
        self._set_ends()

    def drop(self, run: SimRun, now: datetime) -> None:
        """A run is cancelled, so the others speed up."""
        self._work_until(now)
        self._left.pop(run, None)
        self._set_ends()

    def _work_until(self, now: datetime) -> None:
        at = self._at or now
        while self._left and at < now:
            until = max(at, min(now, *(run.ended_at for run in self._left)))
            done = (until - at).total_seconds() / self.stretch(len(self._left))
            self._left = {run: left - done for run, left in self._left.items() if run.running(until)}
            at = until
        self._left = {run: left for run, left in self._left.items() if run.running(now)}
        self._at = now

    def _set_ends(self) -> None:
        """As they will be if no other run begins."""
        assert self._at is not None
        at, done = self._at, 0.0
        for ended, (run, left) in enumerate(sorted(self._left.items(), key=lambda item: item[1])):
            at += timedelta(seconds=(left - done) * self.stretch(len(self._left) - ended))
            run.ended_at, done = at, left
