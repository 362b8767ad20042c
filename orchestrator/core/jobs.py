"""Fold a job's events into its state. Runs are ordered by their own times, never by arrival."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from orchestrator.core.calendar import BOUNDARY_GRACE, DAY, SKEW, Calendar, to_utc
from orchestrator.core.draft import Draft, LoadNote
from orchestrator.core.events import JobEvent, JobStatus, PastRun
from orchestrator.core.history import Record, record_id
from orchestrator.core.spans import kept, with_duration
from orchestrator.core.state import JobState, Outcome, Span

# Two reports of one moment by one sender are this close: it may stamp each as it sends it.
SAME_MOMENT = timedelta(minutes=5)
# An event with a known run id and no time is a repeat for this long. Later, the id has been used again.
SAME_RUN = timedelta(hours=12)
FINISHES_KEPT = 14
MESSAGE_KEPT = 300
ROWS_PER_EVENT = 10
_OLDEST = datetime(1970, 1, 2, tzinfo=UTC)


def record_event(draft: Draft, event: JobEvent, by: str | None = None) -> list[str]:
    """Record one event that has not been seen before. Returns warnings."""
    key = draft.graph.key(event.job)
    if key in draft.graph.nodes:
        warning = f"{event.job!r} is a target, so its runs come from its service; the event was not used"
        draft.log("event_ignored", event.job, by, warning)
        return [warning]
    name = draft.graph.jobs[key].name if key in draft.graph.jobs else event.job
    job = draft.state.jobs.get(key) or JobState(name=name)
    if (target := draft.state.targets.get(key)) and target.serial > job.serial:
        job = replace(job, serial=target.serial)  # It used to be a target, and dependants hold those marks.
    calendar = draft.graph.calendar_of(key)
    warnings: list[str] = []
    started_at = _moment(event, "started_at", calendar, warnings)
    ended_at = _moment(event, "ended_at", calendar, warnings)
    job = replace(job, name=name, heard_at=max(job.heard_at or event.received_at, event.received_at))

    if event.status is JobStatus.STARTED and (filled := _fill_start(job, event, started_at)):
        job, span = filled, None
    elif event.status is JobStatus.STARTED:
        span = _start(job, event, started_at)
    else:
        span = _end(job, event, started_at, ended_at, marked=by is not None)
    if span is None:
        draft.put("jobs", key, job)
        return warnings

    spans, superseded = _supersede([*(old for old in job.recent if old.id != span.id), span])
    job = replace(job, serial=span.serial, recent=kept(spans))
    day = None
    if span.ended_at:
        day = _day(event, span.ended_at, calendar, warnings)
        outcome = Outcome(
            serial=span.serial,
            status=span.status,
            day=day,
            ended_at=span.ended_at,
            as_of=span.ended_at,
            recorded_at=draft.now,
            owed=event.received_at < calendar.end(day) + BOUNDARY_GRACE,
            message=event.message[:MESSAGE_KEPT],
            parameters=event.parameters,
            traceparent=event.trace,
        )
        job = _with_outcome(job, span, outcome, calendar, has_changes=event.changes is not None)
        if job.hold and event.received_at >= job.hold.at and span.ended_at >= job.hold.at - SKEW:
            job = replace(job, hold=None)
        # What a failed run changed is noted too: the run that resumes it will not name that again.
        if event.changes or (job.success and job.success.serial == span.serial):
            _note_load(draft, key, span, event)
    draft.put("jobs", key, job)
    message = " ".join([event.message, *(f"({warning})" for warning in warnings)]).strip()
    record = replace(_record(name, span), traceparent=event.trace)
    draft.record(replace(record, message=message, day=day, origin="marked" if by else "reported", by=by))
    for old in superseded:
        draft.record(replace(_record(name, old), message="It never reported its end; a later run began."))
    return warnings


def _moment(event: JobEvent, field: str, calendar: Calendar, warnings: list[str]) -> datetime | None:
    stated: datetime | None = getattr(event, field)
    # .NET and SQL senders write year 1 or 1900 for "no time".
    if stated is None or stated.year < _OLDEST.year:
        return None
    at = to_utc(stated, calendar.zone, event.received_at) if stated.year < 9999 else None
    if at is None or at > event.received_at + SKEW:
        warnings.append(f"{field} {stated.isoformat()} is in the future; the time received was used")
    return min(at or event.received_at, event.received_at)


def _day(event: JobEvent, ended_at: datetime, calendar: Calendar, warnings: list[str]) -> date:
    own = calendar.day_of(ended_at)
    if event.business_date and not _OLDEST.date() < event.business_date <= own + DAY:
        # A date far ahead would satisfy every day until then.
        warnings.append(f"business_date {event.business_date} is out of range; {own} was used")
        return own
    return event.business_date or own


def _ids_agree(span: Span, event: JobEvent) -> bool:
    return span.run_id is None or event.run_id is None or span.run_id == event.run_id


def _same_id(span: Span, event: JobEvent) -> bool:
    return event.run_id is not None and span.run_id == event.run_id


def _is_repeat_time(span: Span, event: JobEvent) -> bool:
    return event.received_at < (span.ended_at or span.began_at) + SAME_RUN


def _fill_start(job: JobState, event: JobEvent, stated: datetime | None) -> JobState | None:
    """Give its start to a run whose end came first and did not say when it began."""
    at = stated or event.received_at
    ended = next((span for span in job.recent if span.ended_at and span.ended_at > at), None)
    if not ended or ended.status is JobStatus.SKIPPED or not _ids_agree(ended, event):
        return None
    if ended.started_at:
        # Its end was paired with an earlier start for want of an id, and was really this one's.
        return job if not ended.start_stated and ended.started_at < at else None
    filled = replace(ended, started_at=at)
    return replace(job, recent=tuple(filled if span is ended else span for span in job.recent))


def _start(job: JobState, event: JobEvent, stated: datetime | None) -> Span | None:
    """The run that this `started` opens, or None when it is known already."""
    for span in job.recent:
        if _same_id(span, event):
            # A run's end beats its start. Senders reuse an id for a retry, which begins after that end.
            if stated is None and _is_repeat_time(span, event):
                return None
            if stated and (span.ended_at is None or stated < span.ended_at or stated == span.started_at):
                return None
        elif stated and span.started_at and _ids_agree(span, event):
            # One report of the start may have been clamped, and the other not.
            near = span.ended_at and stated < span.ended_at and abs(stated - span.started_at) <= SKEW
            if near or stated == span.started_at:
                return None
    at = stated or event.received_at
    return Span(
        id=record_id(at, event.id),
        serial=job.serial + 1,
        status=JobStatus.STARTED,
        started_at=at,
        run_id=event.run_id,
        start_stated=stated is not None,
    )


def _end(
    job: JobState, event: JobEvent, started_at: datetime | None, stated: datetime | None, *, marked: bool
) -> Span | None:
    """The run that this event ends, or None when that end is known already."""
    at = stated or event.received_at
    # Azure's queue stamps whole seconds, so an end can seem to come just before its own start.
    if (last := job.open_span) and at == event.received_at == last.began_at.replace(microsecond=0):
        at = last.began_at
    if started_at and started_at > at:
        started_at = None
    unended = [span for span in reversed(job.recent) if span.ended_at is None or span.superseded]
    opened = next((span for span in unended if _opened(span, job, event, started_at, at)), None)
    if not (marked or opened) and any(_repeats(span, event, started_at, stated) for span in job.recent):
        return None
    guessed = bool(opened and started_at is None and not _same_id(opened, event))
    if opened and started_at is None:
        started_at = min(opened.began_at, at)
    return Span(
        id=opened.id if opened else record_id(started_at or at, event.id),
        serial=job.serial + 1,
        status=event.status,
        started_at=started_at,
        ended_at=at,
        run_id=event.run_id or (opened.run_id if opened else None),
        start_stated=not guessed,
    )


def _opened(span: Span, job: JobState, event: JobEvent, started_at: datetime | None, at: datetime) -> bool:
    """Whether an ending event is the end of this run."""
    if _same_id(span, event):
        # With a reused id, a late copy of the first try's end must not close the second try.
        retried = any(old.run_id == span.run_id and old is not span for old in job.recent)
        return at >= span.began_at or not (retried or (span.start_stated and at < span.began_at - SKEW))
    if not _ids_agree(span, event) or at < span.began_at:
        return False
    if started_at is None:
        return not span.superseded
    if span.superseded:
        return started_at == span.started_at
    return not span.start_stated or abs(started_at - span.began_at) <= SAME_MOMENT


def _repeats(span: Span, event: JobEvent, started_at: datetime | None, stated: datetime | None) -> bool:
    if span.ended_at is None or span.superseded or span.status is not event.status:
        return False
    if event.changes is not None:
        return False  # A true repeat has the same event id; this one names changes that must not be lost.
    if not _same_id(span, event):
        return stated == span.ended_at and _ids_agree(span, event)
    if started_at and started_at >= span.ended_at and started_at != span.started_at:
        return False
    return abs(stated - span.ended_at) <= SAME_MOMENT if stated else _is_repeat_time(span, event)


def _supersede(spans: list[Span]) -> tuple[list[Span], list[Span]]:
    """Close each run that never ended before a later one began. Returns all runs, and those closed."""
    closed = []
    for place, span in enumerate(spans):
        # A run that was skipped, often because the first is still going, says nothing about the first.
        later = [
            other.began_at
            for other in spans
            if other.began_at > span.began_at and other.status is not JobStatus.SKIPPED
        ]
        if span.ended_at is None and later:
            spans[place] = replace(span, ended_at=min(later), superseded=True)
            closed.append(spans[place])
    return spans, closed[-2:]


def _with_outcome(
    job: JobState, span: Span, outcome: Outcome, calendar: Calendar, *, has_changes: bool = False
) -> JobState:
    if job.latest is None or outcome.ended_at >= job.latest.ended_at:
        job = replace(job, latest=outcome)
    if outcome.status is not JobStatus.SUCCEEDED:
        return job
    if job.success is None or outcome.ended_at >= job.success.ended_at:
        job = replace(job, success=outcome)
    elif has_changes:
        # It is older than a success that we know, but what it changed has yet to be refreshed.
        job = replace(job, success=replace(job.success, serial=outcome.serial))
    seconds = round((outcome.ended_at - calendar.start(outcome.day)).total_seconds())
    finishes = {**job.finishes, outcome.day: min(seconds, job.finishes.get(outcome.day, seconds))}
    return replace(
        job,
        durations=with_duration(job, span.started_at, outcome.ended_at),
        finishes=dict(sorted(finishes.items())[-FINISHES_KEPT:]),
    )


def _note_load(draft: Draft, key: str, span: Span, event: JobEvent) -> None:
    readers = (draft.graph.nodes[other] for other in draft.graph.dependants.get(key, ()))
    if event.changes or any(node.target.address.reads_loads for node in readers):
        note = LoadNote(at=span.ended_at or draft.now, run_id=span.run_id, changes=event.changes)
        draft.loads[key, span.serial] = note


def _record(name: str, span: Span) -> Record:
    unended = "superseded" if span.superseded else "running"
    return Record(
        id=span.id,
        name=name,
        type="job",
        status=unended if span.status is JobStatus.STARTED else span.status.value,
        started_at=span.started_at,
        ended_at=None if span.superseded else span.ended_at,
        run_id=span.run_id,
    )


def record_past(draft: Draft, run: PastRun) -> None:
    """Load a run from before our time. It teaches durations and habits, and makes nothing due."""
    if run.ended_at is None or run.status is JobStatus.STARTED or run.ended_at > draft.now:
        return
    key = draft.graph.key(run.name)
    started_at, ended_at = run.started_at.astimezone(UTC), run.ended_at.astimezone(UTC)
    calendar = draft.graph.calendar_of(key)
    entry = record_id(started_at, key, "imported")
    span = Span(id=entry, serial=0, status=run.status, started_at=started_at, ended_at=ended_at)
    day = calendar.day_of(ended_at)
    record = replace(_record(run.name, span), message=run.message, day=day, origin="imported")
    if key in draft.graph.nodes:
        draft.record(replace(record, type="target"))
        if run.status is JobStatus.SUCCEEDED:
            target = draft.target(key)
            draft.put("targets", key, replace(target, durations=with_duration(target, started_at, ended_at)))
        return
    draft.record(record)
    job = draft.state.jobs.get(key) or JobState(name=run.name)
    outcome = Outcome(
        serial=0, status=run.status, day=day, ended_at=ended_at, as_of=ended_at, recorded_at=ended_at
    )
    taught = _with_outcome(job, span, outcome, calendar)
    if job.serial:
        taught = replace(taught, latest=job.latest or taught.latest, success=job.success or taught.success)
    draft.put("jobs", key, taught)
