"""The limit: no delay at all, tonight's durations known beforehand, and the best order that a search finds.

It keeps to the priorities as the engine does: a free place goes to the first ready model, by priority, that
fits all its pools. The search orders the models within each priority for the least mean wait, and does not
care when the night ends.
"""

import math
import random
from collections.abc import Sequence
from heapq import heappop, heappush

from bench.night import Model, Night
from bench.nights.sources import Case
from bench.nights.stage import Stage
from bench.record import Record

STEPS = 4000
_TOLERANCE = 0.002  # At first, an order this much worse is taken one time in e; it falls to none.
_GAP = 0.001  # Seconds between an event and the start it allows, so that rounding cannot swap them.

Entry = tuple[float, Model]  # When its inputs are done.


def starts(order: Sequence[Entry], night: Night) -> list[tuple[float, Model]]:
    free, waiting, begun = dict(night.caps), list(order), []
    events: list[tuple[float, tuple[str, ...]]] = sorted({(ready, ()) for ready, _ in order})
    while waiting:
        now = events[0][0]
        while events and events[0][0] == now:
            for pool in heappop(events)[1]:
                free[pool] += 1
        left = []
        for entry in waiting:
            ready, model = entry
            if ready > now or 0 in map(free.get, model.pools):
                left.append(entry)
                continue
            for pool in model.pools:
                free[pool] -= 1
            begun.append((now, model))
            heappush(events, (now + model.seconds + _GAP, model.pools))
        waiting = left
    return begun


def best_order(night: Night, steps: int = STEPS) -> list[Entry]:
    """Simulated annealing from shortest first. Each step moves one model within its priority."""
    done = {run.job: run.end + _GAP for run in night.job_runs}
    entries = [(max(done[job] for job in model.after), model) for model in night.models]
    order = sorted((e for e in entries if e[1].pools), key=lambda e: (e[1].priority, e[1].seconds))
    ready_sum = sum(ready for ready, _ in order)

    def waited(order: Sequence[Entry]) -> float:
        return sum(at for at, _ in starts(order, night)) - ready_sum

    chance, best = random.Random(0), order
    least = cost = waited(order)
    for step in range(steps if order else 0):
        trial, origin = list(order), chance.randrange(len(order))
        places = [place for place, (_, one) in enumerate(order) if one.priority == order[origin][1].priority]
        trial.insert(chance.choice(places), trial.pop(origin))
        allowed = cost * _TOLERANCE * (1 - step / steps) * -math.log(1 - chance.random())
        if (tried := waited(trial)) <= cost + allowed:
            order, cost = trial, tried
            if cost < least:
                best, least = order, cost
    return best + [entry for entry in entries if not entry[1].pools]


def earliest_end(night: Night) -> float:
    """No order that keeps the caps can end the night before this, whatever it does to the priorities."""
    done = {run.job: run.end for run in night.job_runs}
    entries = [(max(done[job] for job in model.after), model) for model in night.models]
    bounds = [ready + model.seconds for ready, model in entries]
    for pool, cap in night.caps.items():
        members = [(ready, model.seconds) for ready, model in entries if pool in model.pools]
        bounds += [at + sum(seconds for ready, seconds in members if ready >= at) / cap for at, _ in members]
    return max(bounds)


def play(case: Case, steps: int = STEPS) -> Record:
    stage = Stage(case.night, case.began)
    for at, model in starts(best_order(case.night, steps), case.night):
        stage.go_to(at)
        stage.refresh(model)
    return stage.record()
