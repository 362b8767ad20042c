"""One tick: decide what the clock has made due, poll, send again what was never claimed, and tidy."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from orchestrator.core.admit.admission import throttled_until
from orchestrator.core.alerting import notices
from orchestrator.core.draft import Draft
from orchestrator.core.plan.graph import JobNode
from orchestrator.core.plan.notation import parse_time
from orchestrator.core.remote import Problem
from orchestrator.core.runs import endings
from orchestrator.core.state import JobState, RunStatus
from orchestrator.engine.events import Events
from orchestrator.engine.forecaster import Forecaster
from orchestrator.engine.plans import Plans
from orchestrator.engine.services import Services
from orchestrator.engine.store import rows
from orchestrator.engine.store.ledger import Ledger
from orchestrator.engine.store.sweeper import Sweeper
from orchestrator.engine.workers.backlog import Backlogs
from orchestrator.engine.workers.outbox import Outbox, sendable
from orchestrator.engine.workers.poller import Answer, Poller, Question, heed
from orchestrator.engine.workers.watched import news_of
from orchestrator.settings import Settings
from orchestrator.storage.base import Write

log = logging.getLogger("orchestrator")

HEARTBEAT_TICKS = 3
NUDGE_TICKS = 3
WATCH_TICKS = 3
FORECAST_EVERY = timedelta(minutes=5)
_PATIENCE = 1.0  # Seconds. Answers that are in by then are committed without waiting for slow ones.


@dataclass(frozen=True, slots=True)
class Health:
    ticked_at: datetime | None
    ticking: bool


class Timer:
    def __init__(
        self,
        ledger: Ledger,
        services: Services,
        events: Events,
        forecaster: Forecaster,
        settings: Settings,
        backlogs: Backlogs,
    ) -> None:
        self.listeners: list[Callable[[timedelta], None]] = []  # Told how long each tick took.
        self._ledger = ledger
        self._services = services
        self._events = events
        self._forecaster = forecaster
        self._settings = settings
        self._backlogs = backlogs
        self._poller = Poller(ledger, services, settings)
        self._outbox = Outbox(ledger, services.context)
        self._sweeper = Sweeper(ledger.storage.state)
        self._threads = ThreadPoolExecutor(settings.poll_threads, "poll") if settings.poll_threads else None
        self._errands: dict[str, threading.Thread] = {}
        self._done_at: dict[str, datetime] = {}
        self._swept = False  # At the last tick.
        self._nudged_at: dict[str, datetime] = {}

    def tick(self) -> None:
        ledger, began = self._ledger, self._ledger.clock()
        ledger.transact(self._digest)
        Plans(ledger).correct_times()
        self._backlogs.review()
        with ledger.reading(catch_up=False) as cache:
            now, retention = cache.snapshot.now, cache.graph.plan.retention
            questions = self._poller.questions(cache)
            if cache.graph.watched and self._is_due("watch", self._settings.tick * WATCH_TICKS, now):
                questions += [
                    partial(self._watch, node, cache.state.jobs.get(node.key))
                    for node in cache.graph.watched
                    if node.job.watch and not throttled_until(cache.snapshot, node.job.watch.service)
                ]
            admitted = [
                item
                for item in cache.state.active.items()
                if item[1].status is RunStatus.ADMITTED and item[0] not in cache.state.queue_waits
            ]
            forecasting = self._is_due("forecast", FORECAST_EVERY, now) and notices.near_deadlines(cache)
        self._nudged_at = {run.id: self._nudged_at.get(run.id, run.since) for _, run in admitted}
        patience = max(self._settings.tick * NUDGE_TICKS, timedelta(seconds=1))
        unclaimed = tuple(
            (key, run.id) for key, run in admitted if abs(now - self._nudged_at[run.id]) >= patience
        )
        self._nudged_at.update({run_id: now for _, run_id in unclaimed})
        ledger.nudge(unclaimed)
        self._ask(questions)
        with ledger.reading(catch_up=False) as cache:
            alerts = bool(sendable(cache))
        if alerts:
            self._errand("alerts", self._outbox.send)
        if forecasting:
            self._errand("forecast", self._warn_of_deadlines)
        # One or the other, so that an idle tick never makes more than three storage calls.
        self._swept = self._sweeper.is_due(now) and not self._swept
        if self._swept:
            self._sweeper.sweep(now, retention, ledger.sequence)
        elif self._is_due("heartbeat", self._settings.tick * HEARTBEAT_TICKS, now):
            ledger.storage.side.commit([Write(rows.HEARTBEAT, rows.encode(now))])
        for listener in self.listeners:
            listener(ledger.clock() - began)

    def _is_due(self, chore: str, every: timedelta, now: datetime) -> bool:
        last = self._done_at.get(chore)
        if last and timedelta() <= now - last < every - self._settings.tick / 2:
            return False
        self._done_at[chore] = now
        return True

    def _digest(self, draft: Draft) -> None:
        if at := draft.graph.plan.alerts.get("digest"):
            notices.send_digest(draft, self._ledger.cache, parse_time(at))

    def _warn_of_deadlines(self) -> None:
        forecast = self._forecaster.current()
        self._ledger.transact(lambda draft: notices.warn_of_deadlines(draft, self._ledger.cache, forecast))

    def _watch(self, node: JobNode, job: JobState | None) -> Answer | None:
        news = news_of(self._services, node, job, self._ledger.clock())
        if isinstance(news, Problem):
            assert node.job.watch is not None
            log.warning("the runs of %s could not be read: %s", node.name, news.message)
            return heed(node.job.watch, news)
        if news:
            self._events.record(news)
        return None

    def _ask(self, questions: list[Question]) -> None:
        if self._threads is None or len(questions) < 2:
            self._take([question() for question in questions])
            return
        pending: set[Future[Answer | None]] = {self._threads.submit(question) for question in questions}
        while pending:
            done, pending = wait(pending, _PATIENCE)
            self._take([future.result() for future in done])

    def _take(self, answers: Sequence[Answer | None]) -> None:
        left = [answer for answer in answers if answer]

        def act(draft: Draft) -> int:
            for taken, answer in enumerate(left):
                if not draft.has_room(endings.ROWS_PER_ENDING):
                    return taken
                answer(draft)
            return len(left)

        while left:
            left = left[self._ledger.transact(act) :]

    def _errand(self, name: str, work: Callable[[], None]) -> None:
        """Slow work that must not delay the next poll. If the process dies, a later tick does it again."""
        if self._threads is None:
            work()
        elif not (name in self._errands and self._errands[name].is_alive()):
            self._errands[name] = threading.Thread(target=_logged, args=(name, work), daemon=True)
            self._errands[name].start()

    def health(self) -> Health:
        """Raises StorageError when storage does not answer."""
        row = self._ledger.storage.side.get(rows.HEARTBEAT)
        at = rows.decode(datetime, row.value) if row else None
        allowed = max(self._settings.tick * 4 * HEARTBEAT_TICKS, timedelta(minutes=2))
        return Health(at, at is not None and self._ledger.clock() - at <= allowed)

    def close(self) -> None:
        if self._threads:
            self._threads.shutdown()
        for thread in self._errands.values():
            thread.join()


def _logged(name: str, work: Callable[[], None]) -> None:
    try:
        work()
    except Exception:
        log.exception("the timer's %s errand failed", name)
