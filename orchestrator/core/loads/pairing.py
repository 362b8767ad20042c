"""Which run of a job an event belongs to. Runs are ordered by their own times, never by arrival."""

from dataclasses import replace
from datetime import datetime, timedelta

from orchestrator.core.history import digest, record_id
from orchestrator.core.loads.events import JobEvent, JobStatus, TableStatus
from orchestrator.core.loads.tables import table_key
from orchestrator.core.plan.calendar import SKEW
from orchestrator.core.state import JobState, Span

# Two reports of one moment by one sender are this close: it may stamp each as it sends it.
SAME_MOMENT = timedelta(minutes=5)
# An event with a known run id and no time is a repeat for this long. Later, the id has been used again.
SAME_RUN = timedelta(hours=12)
_LIVE_RUN = timedelta(minutes=1)  # A start and an end that arrive this far apart were not sent as a backlog.


def ids_agree(span: Span, event: JobEvent) -> bool:
    return span.run_id is None or event.run_id is None or span.run_id == event.run_id


def same_id(span: Span, event: JobEvent) -> bool:
    return event.run_id is not None and span.run_id == event.run_id


def likeliest_first(job: JobState, event: JobEvent) -> list[Span]:
    """The runs with the event's id, then those with none, then the others; the newest of each first."""
    newest_first = job.recent[::-1]
    return sorted(newest_first, key=lambda span: (not same_id(span, event), span.run_id is not None))


def _is_repeat_time(span: Span, event: JobEvent) -> bool:
    return event.received_at < (span.ended_at or span.began_at) + SAME_RUN


def opened(job: JobState, event: JobEvent, stated: datetime | None) -> Span:
    """A new run that this event shows to be under way."""
    at = stated or event.received_at
    return Span(
        id=record_id(at, event.id),
        serial=job.serial + 1,
        status=JobStatus.STARTED,
        started_at=at,
        run_id=event.run_id,
        start_stated=stated is not None,
        start_serial=job.serial + 1,
        heard_at=event.received_at,
    )


def fill_start(job: JobState, event: JobEvent, stated: datetime | None) -> JobState | None:
    """Give its start to a run whose end came first and did not say when it began."""
    at = stated or event.received_at
    later = [span for span in job.recent if span.ended_at and span.ended_at > at]
    ended = next((span for span in later if same_id(span, event)), later[0] if later else None)
    if not ended or ended.status is JobStatus.SKIPPED or not ids_agree(ended, event):
        return None
    if ended.started_at:
        # Its end was paired with an earlier start for want of an id, and was really this one's.
        return job if not ended.start_stated and ended.started_at < at else None
    filled = replace(ended, started_at=at)
    return replace(job, recent=tuple(filled if span is ended else span for span in job.recent))


def start(job: JobState, event: JobEvent, stated: datetime | None) -> Span | None:
    """The run that this `started` opens, or None when it is known already."""
    ended_at = job.unstarted.get(digest(event.run_id)) if event.run_id else None
    if ended_at and (stated or event.received_at) <= ended_at:
        return None
    for span in job.recent:
        if same_id(span, event):
            # A run's end beats its start. Senders reuse an id for a retry, which begins after that end.
            if stated is None and _is_repeat_time(span, event):
                return None
            if stated and (span.ended_at is None or stated < span.ended_at or stated == span.started_at):
                return None
        elif stated and span.started_at and ids_agree(span, event):
            # One report of the start may have been clamped, and the other not.
            near = span.ended_at and stated < span.ended_at and abs(stated - span.started_at) <= SKEW
            if near or stated == span.started_at:
                return None
    return opened(job, event, stated)


def progress(job: JobState, event: JobEvent, stated: datetime | None) -> Span:
    """The run whose tables this `started` reports while it goes on. Its end may have overtaken the event."""
    at = event.received_at
    for span in likeliest_first(job, event):
        ended_at = None if span.superseded and same_id(span, event) else span.ended_at
        if same_id(span, event) and ended_at and stated and stated >= ended_at:
            break  # A retry under the same id.
        if ids_agree(span, event) and (ended_at is None or at <= ended_at + SKEW * same_id(span, event)):
            return span if span.ended_at else replace(span, serial=job.serial + 1)
        if same_id(span, event) and _is_repeat_time(span, event) and _was_reported(job, span, event):
            return span
    return opened(job, event, stated)


def _was_reported(job: JobState, span: Span, event: JobEvent) -> bool:
    """Whether this run has succeeded, and is known to have built every table of the event."""
    built = {name for build in job.builds if build.span == span.id for name in build.tables}
    return span.status is JobStatus.SUCCEEDED and all(
        one.status is TableStatus.SUCCEEDED and table_key(one.name) in built for one in event.tables or ()
    )


def end(
    job: JobState, event: JobEvent, started_at: datetime | None, stated: datetime | None, *, marked: bool
) -> Span | None:
    """The run that this event ends, or None when that end is known already."""
    at = stated or event.received_at
    # Azure's queue stamps whole seconds, so an end can seem to come just before its own start.
    for span in job.recent:
        if span.ended_at is None and at == event.received_at == span.began_at.replace(microsecond=0):
            at = span.began_at
    if started_at and started_at > at:
        started_at = None
    unended = [span for span in likeliest_first(job, event) if span.ended_at is None or span.superseded]
    begun = next((span for span in unended if _is_end_of(span, job, event, started_at, at)), None)
    if not (marked or begun) and any(_repeats(span, event, started_at, stated) for span in job.recent):
        return None
    guessed = bool(begun and started_at is None and not same_id(begun, event))
    if begun and started_at is None:
        started_at = min(begun.began_at, at)
    span = begun or Span(id=record_id(started_at or at, event.id), serial=0, status=event.status)
    return replace(
        span,
        serial=job.serial + 1,
        status=event.status,
        started_at=started_at,
        ended_at=at,
        run_id=event.run_id or span.run_id,
        start_stated=not guessed,
        superseded=False,
        marked=marked,
    )


def _is_end_of(span: Span, job: JobState, event: JobEvent, started_at: datetime | None, at: datetime) -> bool:
    if same_id(span, event):
        # With a reused id, a late copy of the first try's end must not close the second try.
        retried = any(old.run_id == span.run_id and old is not span for old in job.recent)
        return at >= span.began_at or not (retried or (span.start_stated and at < span.began_at - SKEW))
    if not ids_agree(span, event) or at < span.began_at:
        return False
    if started_at is None:
        return not span.superseded
    if span.superseded:
        return started_at == span.started_at
    return not span.start_stated or abs(started_at - span.began_at) <= SAME_MOMENT


def _repeats(span: Span, event: JobEvent, started_at: datetime | None, stated: datetime | None) -> bool:
    if span.ended_at is None or span.superseded or span.status is not event.status:
        return False
    if event.changes is not None or event.tables:
        return False  # A true repeat has the same event id; this one names changes that must not be lost.
    if span.marked:
        return bool(stated and stated <= span.ended_at and same_id(span, event))
    if not same_id(span, event):
        return stated == span.ended_at and ids_agree(span, event)
    if started_at and started_at >= span.ended_at and started_at != span.started_at:
        return False
    return abs(stated - span.ended_at) <= SAME_MOMENT if stated else _is_repeat_time(span, event)


def has_slow_clock(job: JobState, span: Span, received_at: datetime) -> bool:
    """Whether a run that says it ended before the job's latest one was in fact reported as it happened.

    Old news comes all at once. A sender whose clock is behind reports the start and the end equally late.
    """
    if not (job.latest and span.heard_at and span.ended_at and span.ended_at < job.latest.ended_at):
        return False
    late_start, late_end = span.heard_at - span.began_at, received_at - span.ended_at
    live = received_at - span.heard_at >= _LIVE_RUN and span.heard_at >= job.latest.ended_at
    return live and abs(late_start - late_end) < _LIVE_RUN
