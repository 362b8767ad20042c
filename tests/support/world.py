"""The real engine, the simulator and a virtual clock, for tests that read as one night."""

import json
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import yaml

from orchestrator.app import App
from orchestrator.intake.reading import read_request
from orchestrator.planning.loader import load_plan
from orchestrator.storage.memory import MemoryStorage
from orchestrator.tools.simulator.clock import VirtualClock
from orchestrator.tools.simulator.world import Simulator

MONDAY = datetime(2026, 3, 2, tzinfo=UTC)


class World:
    """It begins at midnight on a Monday, with an empty plan."""

    def __init__(self, *, start=MONDAY, timezone="UTC", storage=None, dedicated=False, **env):
        self.clock = VirtualClock(start)
        self.zone = ZoneInfo(timezone)
        self.sim = Simulator(self.clock)
        self.workspace = self.sim.powerbi.add_workspace("Reports", dedicated=dedicated)
        self.storage = storage or MemoryStorage(self.clock)
        self.env = {
            **self.sim.env(),
            **self.sim.dbt_cloud.env,
            **self.sim.webhook.env,
            "ORCHESTRATOR_POLL_THREADS": "0",
            **env,
        }
        self.plan = {"timezone": timezone, "jobs": {}, "pools": {}, "targets": {}}
        self.models = {}
        self.restart()

    def restart(self):
        """A new process, which remembers nothing."""
        self.app = App(self.storage, self.env, self.clock, self.sim.transport())
        return self

    def model(self, name, *, minutes=5, outcome="succeeded", **keys):
        """Add a model to the service and to the plan. Returns the simulator's model."""
        duration = timedelta(minutes=minutes)
        self.models[name] = self.sim.powerbi.add_model(
            name, self.workspace, duration=duration, outcome=outcome
        )
        self.target(name, **self.models[name].keys, **keys)
        return self.models[name]

    def target(self, name, **keys):
        self.plan["targets"][name] = keys
        return self.apply()

    def pool(self, name, limit, **keys):
        self.plan["pools"][name] = {"limit": limit, **keys}
        return self.apply()

    def job(self, name, **keys):
        self.plan["jobs"][name] = keys
        return self.apply()

    def apply(self, **settings):
        self.plan |= settings
        loaded = load_plan(yaml.safe_dump(self.plan, sort_keys=False, allow_unicode=True), env={})
        self.app.plans.apply(loaded.plan, loaded.text, by="test", base=None)
        self.app.pump.drain()
        return self

    def time(self, text):
        """The next time that the local clock shows this, now included."""
        here = self.clock().astimezone(self.zone)
        at = datetime.combine(here.date(), time.fromisoformat(text), self.zone)
        return (at if at >= here else at + timedelta(days=1)).astimezone(UTC)

    def at(self, moment, *, every=None):
        """Let the timer tick until then: every 10 s while a run is under way, else every 5 minutes."""
        until = self.time(moment) if isinstance(moment, str) else moment
        while self.clock() < until:
            with self.app.ledger.reading() as cache:
                step = timedelta(seconds=every or (10 if cache.state.active else 300))
                wake = cache.next_wake([self.clock() + step, until])
            self.clock.set(wake if wake > self.clock() else self.clock() + timedelta(seconds=1))
            self.tick()
        return self

    def after(self, **parts):
        return self.at(self.clock() + timedelta(**parts))

    def tick(self):
        self.app.timer.tick()
        self.app.pump.drain()
        return self

    def send(self, job, status, **fields):
        """Queue an event without handling it."""
        body = json.dumps({"job": job, "status": status, **fields}, default=str).encode()
        reading = read_request(body, headers={}, job=None, received_at=self.clock(), env={})
        self.app.events.enqueue(reading.events)
        return self

    def report(self, job, status, **fields):
        self.send(job, status, **fields).app.pump.drain()
        return self

    def started(self, job, **fields):
        return self.report(job, "started", **fields)

    def succeeded(self, job, **fields):
        return self.report(job, "succeeded", **fields)

    def failed(self, job, **fields):
        return self.report(job, "failed", **fields)

    def do(self, operation, *args, **options):
        """Something that Ana does, such as `do("refresh", "Sales")`."""
        result = getattr(self.app.operations, operation)(*args, by="ana", **options)
        self.app.pump.drain()
        return result

    def view(self, name):
        return self.app.views.target(name)

    def state(self, name):
        return self.view(name).state

    def why(self, name):
        return self.view(name).reason

    @property
    def starts(self):
        """What we started, and at what local time, by the simulator's own log."""
        ours = (run for run in self.sim.log if run.by == "api")
        return [(f"{run.started_at.astimezone(self.zone):%H:%M}", run.name) for run in ours]

    @property
    def alerts(self):
        """Each alert's event and subject, oldest first."""
        entries = reversed(self.app.history.activity(limit=1000).items)
        return [
            (e.action.removeprefix("alert:"), e.subject) for e in entries if e.action.startswith("alert:")
        ]

    def most_at_once(self, *names):
        runs = [run for run in self.sim.log if not names or run.name in names]
        return max(sum(o.started_at <= run.started_at < o.ended_at for o in runs) for run in runs)

    def add(self, thing, **keys):
        """Make a target of anything in the simulator, under its own name. Returns the thing."""
        self.target(thing.name, **thing.keys, **keys)
        return thing

    def load(self, job, start, end, **fields):
        """Play one run of a job, from its start to its success."""
        return self.at(start).started(job, **fields).at(end).succeeded(job, **fields)

    def skip_to(self, moment):
        """Like `at`, with a tick only when a rule asks for one or an hour has passed. For idle stretches."""
        return self.at(moment, every=3600)

    def on(self, day, moment="00:00"):
        """Skip to that local time on the next such weekday, today included."""
        here = self.clock().astimezone(self.zone)
        days = ("mon", "tue", "wed", "thu", "fri", "sat", "sun").index(day) - here.weekday()
        at = datetime.combine(here.date() + timedelta(days % 7), time.fromisoformat(moment), self.zone)
        assert at >= here, f"{day} {moment} has passed"
        return self.skip_to(at.astimezone(UTC))

    def times(self, name):
        return [at for at, started in self.starts if started == name]

    @property
    def posts(self):
        """Every request to start something, whatever came of it."""
        asks = ("cancel", "executeQueries")
        return [c for c in self.sim.calls if c.method == "POST" and not any(a in c.path for a in asks)]
