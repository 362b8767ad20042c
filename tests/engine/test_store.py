"""The engine against its storage: odd replies, rivals, size, age and format."""

import json
from datetime import timedelta

import pytest

from orchestrator.app import App
from orchestrator.engine.store import rows, sweeper
from orchestrator.errors import UserError
from orchestrator.intake.reading import read_request
from orchestrator.storage.base import StorageError, Write, WriteConflictError
from tests.support.world import World


def contents(table, prefix=""):
    return {row.key: row.value for row in table.range(prefix, rows.end_of(prefix))}


def rival(world):
    return App(world.storage, world.env, world.clock, world.sim.transport())


@pytest.mark.parametrize("error", [StorageError, WriteConflictError])
def test_commits_that_report_an_error_yet_took_effect_are_made_once(world, monkeypatch, error):
    world.model("Sales", after="dwh")
    commit = world.storage.state.commit

    def unsure(writes):
        commit(writes)
        raise error("no reply")

    monkeypatch.setattr(world.storage.state, "commit", unsure)
    world.succeeded("dwh").at("00:08").do("refresh", "Sales")
    assert (world.at("00:09").times("Sales"), len(world.posts)) == (["00:00", "00:08"], 2)
    assert [entry.action for entry in world.app.history.activity().items].count("refresh") == 1


def test_an_event_outlasts_a_storage_outage(world, monkeypatch):
    world.model("Sales", after="dwh")

    def down(*args):
        raise StorageError("down")

    with monkeypatch.context() as patch:
        patch.setattr(world.storage.state, "commit", down)
        world.send("dwh", "succeeded")
        for _ in range(8):
            with pytest.raises(StorageError):
                world.app.pump.drain()
            world.clock.advance(timedelta(seconds=10))
    assert (len(world.at("00:20").starts), world.app.poison.list()) == (1, [])


def test_two_instances_that_decide_at_once_do_not_share_the_last_place(world, monkeypatch):
    world.pool("one", 1)
    world.model("A", manual=True, pools="one")
    world.model("B", manual=True, pools="one")
    other, commit = rival(world), world.storage.state.commit

    def overtaken(writes):
        monkeypatch.undo()
        other.operations.refresh("B", by="bo")
        return commit(writes)

    monkeypatch.setattr(world.storage.state, "commit", overtaken)
    world.do("refresh", "A")
    assert world.at("00:20").starts == [("00:00", "B"), ("00:05", "A")]


def test_a_refresh_request_is_only_a_nudge(world):
    world.model("Sales", after="dwh")
    world.send("dwh", "succeeded").app.pump.job_events()
    queue = world.storage.queue("refresh-requests")
    (lost,) = queue.receive(1, timedelta(seconds=5))
    queue.delete(lost)
    assert len(world.at("00:01").starts) == 1
    for at in ("00:02", "00:20"):
        queue.send(lost.body)
        world.at(at)
    assert len(world.posts) == 1


def test_more_targets_change_at_once_than_one_commit_holds(premium):
    for number in range(130):
        model = premium.sim.powerbi.add_model(f"M{number}", premium.workspace)
        premium.plan["targets"][model.name] = {**model.keys, "after": "dwh"}
    premium.apply().succeeded("dwh").at("00:06", every=120).do("refresh", "dwh", downstream=True)
    premium.at("00:12", every=120).restart()
    assert {view.state for view in premium.app.views.overview().targets} == {"fresh"}
    assert len(premium.posts) == 260


def test_a_long_list_of_events_starts_nothing_on_half_the_news(world):
    world.model("Sales", after="dwh")
    noise = [{"job": f"other {number}", "status": "ok"} for number in range(100)]
    events = [{"job": "dwh", "status": "ok", "run_id": "1"}, *noise, {"job": "dwh", "status": "started"}]
    body = json.dumps(events).encode()
    world.app.events.enqueue(
        read_request(body, headers={}, job=None, received_at=world.clock(), env={}).events
    )
    assert world.at("00:10").starts == []


@pytest.mark.parametrize("name", ["[DWH] Final", "a/b#c?\\", "Logística 数", "x" * 248, "' or 1 eq 1", "007"])
def test_any_name_is_safe(world, name):
    job, pool = f"{name} j", f"{name} p"
    world.pool(pool, 1, jobs=[job]).model(name, after=job)
    assert world.succeeded(job).restart().at("00:10").state(name) == "fresh"
    assert [run.name for run in world.app.history.runs(name).items] == [name]


def test_a_message_that_cannot_be_read_is_kept_and_can_be_replayed(world):
    world.model("Sales", after="dwh")
    world.model("Leads", after="crm")
    sent = world.clock()
    world.storage.queue("job-events").send('{"job": "dwh", "status": "fine"}')
    (kept,) = world.succeeded("crm").at("01:00").app.poison.list()
    assert ("status" in kept.error, world.alerts) == (True, [("poison", "job-events")])
    assert world.starts == [("00:00", "Leads")]
    with pytest.raises(UserError, match="status"):
        world.app.handlers.replay(kept.id, by="ana")
    world.app.handlers.replay(kept.id, by="ana", body='{"job": "dwh", "status": "ok"}')
    assert (world.at("01:10").view("Sales").data_as_of, world.app.poison.list()) == (sent, [])


@pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
def test_a_store_in_a_newer_format_is_refused_untouched(world, warm):
    world.model("Sales", after="dwh")
    state, side = world.storage.state, world.storage.side
    newer = f"{rows.FORMAT + 1} {{}}"
    state.commit([Write(rows.HEAD, newer), Write(rows.change_key(world.app.ledger.sequence + 1), newer)])
    before = contents(state), contents(side)
    if not warm:
        world.restart()
    for act in (world.tick, world.apply, lambda: world.do("pause"), lambda: world.succeeded("dwh")):
        with pytest.raises(rows.NewerFormatError, match="upgrade"):
            act()
    assert (contents(state), contents(side), world.posts) == (*before, [])


def sweep(world):
    for _ in range(12):
        world.clock.advance(sweeper.EVERY)
        world.tick().at(world.clock() + timedelta(seconds=30), every=10)


def test_history_past_its_retention_is_swept_and_the_rules_do_not_miss_it(world):
    world.model("Sales", after=["dwh", {"name": "budget", "max_age": "60d"}])
    world.apply(retention="10d").succeeded("budget").succeeded("dwh").at("00:10").do("resume")
    world.clock.advance(timedelta(days=31))
    sweep(world.succeeded("dwh"))
    assert sorted(run.name for run in world.app.history.all_runs()) == ["Sales", "dwh"]
    assert world.app.history.runs("budget").items == world.app.history.activity().items == []
    assert len(contents(world.storage.state, rows.SEEN)) == 1
    assert (world.restart().state("Sales"), len(world.starts)) == ("fresh", 2)


def test_history_is_swept_when_the_timer_fires_less_often_than_the_tick_setting_says(world):
    world.model("Sales", after="dwh")
    world.apply(retention="10d").failed("dwh").clock.advance(timedelta(days=11))
    assert world.at("03:00", every=60).app.history.runs("dwh").items == []


def test_an_instance_that_fell_behind_the_swept_changes_loads_afresh(world, monkeypatch):
    monkeypatch.setattr(sweeper, "CHANGES_KEPT", 2)
    world.model("Sales", after="dwh")
    asleep = rival(world)
    assert asleep.views.target("Sales").state == "waiting"
    sweep(world.succeeded("dwh").at("00:10").succeeded("dwh").at("00:20"))
    assert rows.change_key(asleep.ledger.sequence + 1) not in contents(world.storage.state, rows.CHANGES)
    assert asleep.views.target("Sales") == world.view("Sales")
    world.app = asleep
    assert len(world.at("04:00").starts) == 2


def test_health_follows_the_timer():
    world = World()
    assert not world.app.timer.health().ticking
    assert world.tick().restart().app.timer.health().ticking
    world.clock.advance(timedelta(minutes=5))
    assert not world.app.timer.health().ticking
