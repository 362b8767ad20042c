"""Check the five promises against what really happened. It imports nothing from the engine."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import StrEnum
from itertools import pairwise

from orchestrator.tools.simulator.base import SimRun
from orchestrator.tools.simulator.faults.evidence import Document, Evidence, ShownFresh, Start
from orchestrator.tools.simulator.faults.facts import Facts, ancestors, inputs, members, strict
from orchestrator.tools.simulator.faults.liveness import stuck
from orchestrator.tools.simulator.faults.times import DAY, fires_between

_MEETS = {
    "success": {"succeeded"},
    "failure": {"failed", "cancelled"},
    "skip": {"skipped"},
    "completion": {"succeeded", "failed", "cancelled", "skipped"},
}
_FREE_RETRIES = 12  # For one load, on top of its attempts, when the capacity turned the refresh away.
_FREE_PROBES = 13  # Failures in a pool that has tripped, and one that is given back when it recovers.
_VICTIMS_COUNTED = 12  # So many like failures pause a pool, whatever its `trip_after`.
_HEARD_WITHIN = timedelta(minutes=15)


class Promise(StrEnum):
    """The four promises that can be judged before a night has settled, named by how they break."""

    EARLY = "early"
    OVER_CAP = "over a cap"
    TWICE = "twice"
    FALSELY_FRESH = "falsely fresh"


@dataclass(frozen=True, slots=True)
class Breach:
    promise: Promise
    name: str  # Of the target.
    at: datetime
    step: int
    why: str
    start: Start | None = None  # The start that broke the promise, if one did.


def check(evidence: Evidence) -> list[str]:
    """One line for each broken promise, of a night that has been left to settle."""
    facts, broken = Facts(evidence), [f"engine: {error}" for error in evidence.errors]
    broken += [
        f"{one.promise}: {one.name}, at {facts.clock(one.at)} (step {one.step}): {one.why}"
        for one in breaches(facts)
    ]
    broken += [f"silently stuck: the event of {event} was lost" for event in evidence.unrecorded]
    return broken + [f"silently stuck: {why}" for why in stuck(facts, evidence.shown_fresh[-1])]


def breaches(facts: Facts) -> Iterator[Breach]:
    def by(start: Start, promise: Promise, why: str) -> Breach:
        return Breach(promise, start.run.name, start.at, start.step, why, start)

    for start in facts.evidence.starts:
        if whys := list(_early(facts, start)):
            yield by(start, Promise.EARLY, "; ".join(whys))
    for start, pool, holders in crowds(facts):
        yield from (by(start, Promise.OVER_CAP, why) for why in _over_cap(facts, start, pool, holders))
    for starts in facts.starts.values():
        yield from (
            by(two, Promise.TWICE, why) for one, two in pairwise(starts) if (why := _twice(facts, one, two))
        )
        yield from (by(start, Promise.TWICE, why) for start, why in _too_many(facts, starts))
    for shown in facts.evidence.shown_fresh:
        for name in shown.fresh:
            if why := _not_fresh(facts, shown, name):
                yield Breach(Promise.FALSELY_FRESH, name, shown.at, shown.step, why)


def _early(facts: Facts, start: Start) -> Iterator[str]:
    name, plan, step = start.run.name, start.plan, start.step
    target, requests = plan["targets"][name], facts.unserved(name, step)
    if target.get("shadow") or target.get("deactivated") or (target.get("manual") and not requests):
        yield "nothing should have started it"
    if any(request.force for request in requests):
        return
    for member in inputs(target):
        other = member["name"]
        if facts.running(other, step, start.at) or any(
            one.step < step and one.run.running(start.at) for one in facts.starts.get(other, ())
        ):
            yield f"{other} was running"
    today = min(facts.day(start.at - facts.slack, one["name"]) for one in inputs(target) or [{"name": ""}])
    days = [today, *([today - DAY] if _was_owed(facts, start, today - DAY) else [])]
    if not requests:
        yield from _passed_the_queue(facts, start, days[-1])
    if requests:
        unloaded = [
            e["name"] for e in target["after"] if strict(e) and not _has_data(facts, start, e["name"])
        ]
        yield from (f"{other} had never succeeded" for other in unloaded)
    elif not any(all(_met(facts, start, entry, day) for entry in target["after"]) for day in days):
        unmet = [entry for entry in target["after"] if not _met(facts, start, entry, today)]
        names = (" or ".join(member["name"] for member in members(entry)) for entry in unmet)
        yield f"it had to wait for {' and '.join(names)}"


def _passed_the_queue(facts: Facts, start: Start, day: date) -> Iterator[str]:
    """The runs whose start was already on the queue when the target became ready."""
    name, after = start.run.name, start.plan["targets"][start.run.name]["after"]
    needed = [entry["name"] for entry in after if strict(entry)]
    earlier = [one for one in facts.starts[name] if one.step < start.step]
    since = earlier[-1].step if earlier and len(needed) == len(after) and _served(facts, earlier[-1]) else -1
    # It was ready no sooner than each input's first success, nor than the first news since its last refresh.
    successes = [
        (entry, [load for load in facts.loads[entry["name"]] if load.status == "succeeded"])
        for entry in after
        if strict(entry)
    ]
    ends = [
        [
            load.end_known
            for load in loads
            if load.end_known
            and (load.for_day or facts.recent_enough(start.plan, entry, load, day, start.at))
        ]
        for entry, loads in successes
    ]
    news = [step for steps in ends for step in steps if step > since]
    ready = max([*(min(steps, default=0) for steps in ends), min(news, default=0) if all(ends) else 0])
    if start.plan["targets"][name].get("schedule") or start.plan is not facts.evidence.plans[0][2]:
        ready = max((min(steps, default=0) for steps in ends), default=0)
    for job in needed:
        for load in facts.loads[job]:
            unread = all(step is None or step > start.step for step in (load.start_known, load.end_known))
            queued = load.start_queued is not None and load.start_queued < ready
            unsound = start.at < load.ended_at or load.status in _MEETS["failure"]
            if queued and unread and unsound:
                yield f"{job} was running or had failed, and that run's start was waiting on the queue"


def _served(facts: Facts, start: Start) -> bool:
    """Whether a refresh succeeded, and left nothing to be done again."""
    return start.run.outcome == "succeeded" and not facts.actions("release", start.run.name)


def _has_data(facts: Facts, start: Start, name: str) -> bool:
    if name not in start.plan["targets"]:
        return facts.latest(name, start.step, "succeeded") is not None
    done = any(run.outcome == "succeeded" and not run.running(start.at) for run in facts.runs[name])
    return done or start.plan["targets"][name].get("deactivated") == "succeeded"


def _was_owed(facts: Facts, start: Start, day: date) -> bool:
    """Whether each job that the target needed before the day's end had been heard of by then."""
    upstream = ancestors(start.plan, start.run.name)
    if any(load.for_day == day for job in upstream for load, _ in facts.known(job, start.step)):
        return True  # That day's load came late.
    ended = facts.time_on(day + DAY, facts.day_starts().isoformat())
    plan = next((plan for _, at, plan in reversed(facts.evidence.plans) if at < ended), None)
    target = plan["targets"].get(start.run.name) if plan else None
    if target is None:
        return False
    if any(member["name"] in start.plan["targets"] for member in inputs(target)):
        return True  # It may follow a refresh that was itself owed.
    return all(
        any(
            load.end_known is not None
            and max(load.ended_at, facts.evidence.plans[0][1]) < ended + _HEARD_WITHIN + facts.slack
            and facts.recent_enough(start.plan, entry, load, day, ended - DAY)
            for load in facts.loads[entry["name"]]
        )
        for entry in target["after"]
        if strict(entry)
    )


def _met(facts: Facts, start: Start, entry: Document, day: date) -> bool:
    if "optional" in entry and start.at + facts.slack >= facts.time_on(day, entry["optional"]):
        return True
    return any(_member_met(facts, start, member, day) for member in members(entry))


def _member_met(facts: Facts, start: Start, rule: Document, day: date) -> bool:
    name, when, plan = rule["name"], rule.get("when", "success"), start.plan
    if name not in plan["targets"]:
        found = facts.outcome(name, start.step, day, skips=when != "success")
        if "max_age" in rule and not found:
            found = next(reversed(facts.tables(name, start.step).outcomes), None)
        if found is None:
            return False
        load, outcome = found
        meets = outcome in _MEETS[when]
        return meets and facts.recent_enough(plan, rule, load, day, start.at)
    upstream, evidence = plan["targets"][name], facts.evidence
    unseen = (name in evidence.may_pass and when != "failure") or (
        name in evidence.may_fail_unsent and when in ("failure", "completion")
    )
    if unseen and all(_met(facts, start, entry, day) for entry in upstream["after"]):
        return True  # Its turn had come, and it may have ended without a run.
    if when == "success":
        if upstream.get("deactivated"):
            return bool(upstream["deactivated"] == "succeeded")
        folds = upstream.get("cadence") == "daily" or upstream.get("manual") or "schedule" in upstream
        if folds or "optional" in rule or any(not strict(entry) for entry in upstream["after"]):
            return _has_data(facts, start, name)
        return _not_fresh(facts, ShownFresh(start.step, start.at, plan, []), name, deep=False) is None
    if when == "failure":
        stopped = facts.actions("cancel", name, before=start.step) + facts.actions(
            "release", name, before=start.step
        )
        ended = [run for run in facts.runs[name] if not run.running(start.at)]
        failed = any(run.outcome != "succeeded" or name in evidence.checked for run in ended)
        return bool(stopped) or len(ended) > 1 or failed
    passes = upstream.get("deactivated") or any(not strict(entry) for entry in upstream["after"])
    return bool(
        passes
        or (
            when == "completion"
            and (facts.runs[name] or facts.actions("cancel", name) or facts.actions("release", name))
        )
    )


def crowds(facts: Facts) -> Iterator[tuple[Start, str, set[str]]]:
    """Each start in each of its pools, with the targets that held a place there already."""
    ours: dict[str, list[Start]] = defaultdict(list)
    for start in sorted(facts.evidence.starts, key=lambda start: start.step):
        for pool in sorted(facts.pools_of(start.plan, start.run.name)):
            ours[pool] = [other for other in ours[pool] if other.run.ended_at > start.at]
            holders = {other.run.name for other in ours[pool] if other.step < start.step}
            holders |= {
                run.name
                for run in start.outsiders
                if run.running(start.at) and pool in facts.pools_of(start.plan, run.name)
            }
            yield start, pool, holders
            ours[pool].append(start)


def _over_cap(facts: Facts, start: Start, pool: str, holders: set[str]) -> Iterator[str]:
    plan = start.plan
    if len(holders) >= (limit := facts.limit(plan, pool, start.at)):
        yield f"it was number {len(holders) + 1} in {pool}, which allows {limit}"
    for job in plan["pools"].get(pool, {}).get("jobs", ()):
        awaited = facts.job(job).get("waits_for", ())
        if facts.running(job, start.step, start.at) and not any(
            start.run.name in ancestors(plan, one) for one in awaited
        ):
            yield f"{job}, a job of {pool}, was running"


def _twice(facts: Facts, first: Start, second: Start) -> str | None:
    name, times = first.run.name, f"{facts.clock(first.at)} and {facts.clock(second.at)}"
    if first.step == second.step:
        return f"one claim made two starts, at {times}"
    if first.run.running(second.at):
        return f"it was started while our own run was under way, at {times}"
    if first.run.outcome != "succeeded" or facts.actions("release", name, first.step, second.step):
        return None
    if name in facts.evidence.checked:
        return None
    return None if _news(facts, first, second) else f"nothing had changed between its starts at {times}"


def _too_many(facts: Facts, starts: list[Start]) -> Iterator[tuple[Start, str]]:
    """However its runs end, one load is worth only so many of them."""
    streak = starts[:1]
    for before, start in pairwise(starts):
        name = start.run.name
        anew = (
            facts.day(before.at - facts.slack) != facts.day(start.at + facts.slack)
            or before.plan is not start.plan
        )
        if anew or facts.actions("release", name, before.step, start.step) or _news(facts, before, start):
            streak = []
        streak.append(start)
        attempts = (start.plan.get("defaults", {}) | start.plan["targets"][name]).get("attempts", 3)
        # A paused capacity is tried for as long as it stays so.
        earlier = [one.run for one in streak[:-1] if one.run.error != "capacity_paused"]
        failed = [run for run in earlier if run.outcome == "failed" and run.error != "capacity_full"]
        if len(earlier) < attempts:
            continue
        tripped = _tripping_errors(facts, start)
        free = min(sum(run.error in tripped for run in failed), _FREE_PROBES)
        if len(failed) - free >= attempts or len(earlier) - free >= attempts + _FREE_RETRIES:
            yield start, f"one load had {len(streak)} starts, the first at {facts.clock(streak[0].at)}"


def _tripping_errors(facts: Facts, start: Start) -> set[str]:
    """The errors with which enough targets of one of its pools had failed to pause that pool."""
    plan, found = start.plan, set[str]()
    failures = [run for run in facts.evidence.log if run.outcome == "failed" and not run.running(start.at)]
    for pool in facts.pools_of(plan, start.run.name) & plan["pools"].keys():
        victims = {(run.error, run.name) for run in failures if pool in facts.pools_of(plan, run.name)}
        enough = min(plan["pools"][pool].get("trip_after", 3), _VICTIMS_COUNTED)
        found |= {error for error, count in Counter(e for e, _ in victims).items() if 0 < enough <= count}
    return found


def _news(facts: Facts, first: Start, second: Start) -> bool:
    """Whether anything between two starts of a target may have called for the second."""
    name = first.run.name
    target = second.plan["targets"][name]
    news = [
        facts.actions("refresh", name, first.step, second.step),
        any(request.force for request in facts.unserved(name, first.step)),  # Forced, and so perhaps unsound.
        target["after"] != first.plan["targets"][name]["after"],
        "schedule" in target and _fired(facts, target["schedule"], first.at, second.at),
        any(run.by != "api" and first.at < run.started_at < second.at for run in facts.runs[name]),
    ]
    for member in inputs(target):
        other = member["name"]
        if other in second.plan["targets"]:
            news.append(_upstream_news(facts, member, first, second))
        steps = [step for load in facts.loads[other] for step in (load.start_known, load.end_known)]
        news.append(any(step is not None and first.step < step <= second.step for step in steps))
    return any(news)


def _upstream_news(facts: Facts, rule: Document, first: Start, second: Start) -> bool:
    """Whether a target upstream may have ended anew: by a run, by adoption, or by passing without one."""
    name = rule["name"]
    runs = facts.runs[name]
    if any(run.ended_at > first.at or run.by != "api" for run in runs if run.started_at < second.at):
        return True
    upstream = second.plan["targets"][name]
    passes = upstream.get("deactivated") or name in facts.evidence.may_pass
    if rule.get("when", "success") != "success":  # It may have been skipped, or failed before it was sent.
        is_branch = any(not strict(entry) for entry in upstream["after"])
        passes = passes or is_branch or name in facts.evidence.may_fail_unsent
    return bool(
        passes or any(facts.actions(verb, name, first.step, second.step) for verb in ("cancel", "release"))
    )


def _fired(facts: Facts, cron: str, after: datetime, before: datetime) -> bool:
    return fires_between(cron, after - facts.slack, before + facts.slack, facts.zone)


def _not_fresh(facts: Facts, shown: ShownFresh, name: str, *, deep: bool = True) -> str | None:
    if deep and name in facts.evidence.may_pass:
        return None
    done = [
        run
        for run in facts.runs[name]
        if run.outcome == "succeeded" and not run.running(shown.at) and (run.whole or run.by == "api")
    ]
    flaws = [_flaw(facts, shown, run, deep) for run in done]
    return None if None in flaws else flaws[-1] if flaws else "no whole refresh of it had completed"


def _flaw(facts: Facts, shown: ShownFresh, run: SimRun, deep: bool) -> str | None:
    """Why this run does not make its target fresh."""
    key = run, shown.step, shown.at, deep
    if key not in facts.flaws:
        facts.flaws[key] = _find_flaw(facts, shown, run, deep)
    return facts.flaws[key]


def _find_flaw(facts: Facts, shown: ShownFresh, run: SimRun, deep: bool) -> str | None:
    plan, step = shown.plan, shown.step
    target = plan["targets"][run.name]
    start = facts.start_of.get(run)
    read = {member["name"] for member in inputs((start.plan if start else plan)["targets"][run.name])}
    for entry in target["after"]:
        for member in members(entry):
            other = member["name"]
            if other in plan["targets"]:
                if strict(entry) and (flaw := _upstream_flaw(facts, shown, run, entry, deep)):
                    return flaw
                continue
            if not (deep or other in read):
                continue  # Added to the plan since: it makes the target stale, but undoes no success.
            success = facts.latest(other, step, "succeeded")
            if member.get("when", "success") == "success" and success and success.ended_at > run.started_at:
                return f"it began before the load of {other} that ended at {facts.clock(success.ended_at)}"
            if strict(entry) and success is None:
                return f"{other} had never succeeded"
            if target.get("overlap") == "allow" or other not in read:
                continue
            if strict(entry) and (broken := facts.tables(other, step, run.started_at).broken_by):
                return f"it read {', '.join(broken)} of {other}, which a failed run had left broken"
            for load, ended in facts.known(other, step):
                began = load.started_at if load.start_known and load.start_known <= step else load.ended_at
                over = load.ended_at if ended or not facts.running(other, step, shown.at) else shown.at
                over = min(over, load.ended_at) if facts.known(other, step)[-1][0] is not load else over
                if not ended and load.ended_at > shown.at:
                    over = min(over, facts.held_until(load, step))
                if (
                    load.status != "skipped"
                    and began < run.ended_at - facts.slack
                    and over > run.started_at + facts.slack
                ):
                    return f"{other} ran meanwhile, from {facts.clock(load.started_at)}"
    return None


def _upstream_flaw(facts: Facts, shown: ShownFresh, run: SimRun, rule: Document, deep: bool) -> str | None:
    name = rule["name"]
    if shown.plan["targets"][name].get("deactivated") or name in facts.evidence.may_pass:
        return None
    before = [
        one for one in facts.runs[name] if one.outcome == "succeeded" and one.ended_at <= run.started_at
    ]
    if not before:
        return f"it began before {name} had ended"
    if deep and "max_age" not in rule and all(_flaw(facts, shown, one, deep) for one in before):
        return f"it read {name} while that was stale"
    ours = (one.run for one in facts.starts[name] if one.run.outcome == "succeeded")
    again = any(run.ended_at < one.started_at and not one.running(shown.at) for one in ours)
    stopped = facts.actions("release", name) or facts.actions("cancel", name)
    # Its being shown as fresh tells that the end of that refresh had been seen.
    if again and "max_age" not in rule and not stopped and name in shown.fresh:
        return f"{name} has been refreshed since"
    return None
