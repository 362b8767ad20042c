"""What the timer asks the services. `ask` makes the calls with no lock held; `take` makes none."""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta

from orchestrator.core.assess.cache import VerdictCache
from orchestrator.core.controls import note_unstoppable
from orchestrator.core.draft import Draft
from orchestrator.core.loads.events import JobEvent
from orchestrator.core.plan.graph import JobNode
from orchestrator.core.plan.types import Address
from orchestrator.core.remote import Fault, Problem, RemoteHistory, RemoteRun, RemoteStatus
from orchestrator.core.runs import outside, retry, starting, throttling
from orchestrator.core.state import JobState, Run, RunStatus, TargetState
from orchestrator.engine.services import Services, attempt
from orchestrator.engine.workers.artifacts import with_tables
from orchestrator.engine.workers.watched import news_of
from orchestrator.services.base import Handle

log = logging.getLogger("orchestrator")


@dataclass(frozen=True, slots=True)
class Question:
    key: str
    address: Address


@dataclass(frozen=True, slots=True)
class PollRun(Question):  # How is this run doing?
    run: Run
    handle: Handle
    cancel: bool


@dataclass(frozen=True, slots=True)
class FindRun(Question):  # Which run is ours? Its start gave us no id.
    run: Run
    read_at: datetime


@dataclass(frozen=True, slots=True)
class CheckIdle(Question):  # Has someone else refreshed this target?
    state: TargetState
    adoptable: bool


@dataclass(frozen=True, slots=True)
class WatchJob(Question):  # What has this job done? It sends no events.
    node: JobNode
    job: JobState | None


@dataclass(frozen=True, slots=True)
class Answer:
    question: Question
    reply: (
        RemoteRun | RemoteHistory | list[JobEvent] | Problem | None
    )  # None means that the run has vanished.
    unstoppable: bool = False  # We tried to cancel the run, and its service cannot.

    @property
    def retry_after(self) -> timedelta | None:
        """How long the service wants us to wait before we ask about this run again."""
        reply = self.reply
        if isinstance(reply, Problem):
            return reply.retry_after if is_failed_read(self) else None
        return reply.retry_after if isinstance(reply, RemoteRun) else None


def ask(services: Services, question: Question, now: datetime) -> Answer:
    return _poll(services, question) if isinstance(question, PollRun) else _read(services, question, now)


def is_failed_read(answer: Answer) -> bool:
    """Such an answer changes no state. One that tells us to stop calling the service does."""
    return isinstance(answer.reply, Problem) and answer.reply.fault is not Fault.THROTTLED


def _read(services: Services, question: Question, now: datetime) -> Answer:
    address = question.address
    if isinstance(question, CheckIdle):
        adoptable, ours = question.adoptable, question.state.ours
        return Answer(question, attempt(lambda: services.at(address).look(adoptable=adoptable, ours=ours)))
    if isinstance(question, FindRun) and not address.has_history:
        return Answer(question, RemoteHistory())
    history = attempt(lambda: services.at(address).history())
    if isinstance(question, WatchJob):
        if not isinstance(history, Problem):
            news = news_of(question.node, question.job, history, now)
            return Answer(question, [with_tables(services, address, one, question.job) for one in news])
        log.warning("the runs of %s could not be read: %s", question.node.name, history.message)
    return Answer(question, history)


def _poll(services: Services, poll: PollRun) -> Answer:
    reply = attempt(lambda: services.at(poll.address).poll(poll.handle, ours=poll.run.origin == "ours"))
    if isinstance(reply, Problem):
        # A run that we may not read any more has vanished, as far as we can tell.
        return Answer(poll, None if reply.fault is Fault.PERMANENT else reply)
    if poll.cancel and reply is not None and reply.status is RemoteStatus.RUNNING:
        return Answer(poll, reply, attempt(lambda: services.at(poll.address).cancel(poll.handle)) is False)
    return Answer(poll, reply)


def take(draft: Draft, cache: VerdictCache, answer: Answer) -> None:
    """Put an answer into the draft, unless its run or target has moved on since the question was asked."""
    question, reply, key = answer.question, answer.reply, answer.question.key
    active = draft.state.active.get(key)
    if isinstance(reply, Problem):
        until = retry.deferral(TargetState(name=""), reply, draft.now).until
        throttling.throttle(draft, question.address.service, reply, until)
    elif isinstance(question, CheckIdle) and isinstance(reply, RemoteHistory):
        node = draft.graph.nodes.get(key)
        same_item = node is not None and node.target.address == question.address
        if same_item and not active and draft.target(key).serial == question.state.serial:
            outside.observe(draft, cache, key, reply)
    elif isinstance(question, FindRun) and isinstance(reply, RemoteHistory):
        if active and active.id == question.run.id and active.remote_id is None:
            starting.recover(draft, key, reply, question.read_at)
    elif isinstance(question, PollRun) and isinstance(reply, RemoteRun | None):
        if not (active and active.id == question.run.id and active.remote_id == question.run.remote_id):
            return
        if answer.unstoppable:
            note_unstoppable(draft, key, active.id)
        silent = reply and reply.status is RemoteStatus.RUNNING and not question.address.has_history
        if active.origin == "outside":
            outside.follow(draft, cache, key, reply)
        elif silent and (answer.unstoppable or active.status is RunStatus.LOST):
            starting.lose(draft, key)  # Nothing can stop the run, and nothing will ever show its end.
        else:
            starting.follow(draft, key, reply)
