import json
from base64 import urlsafe_b64decode
from urllib.parse import parse_qsl, urlsplit

import pytest

from orchestrator.core.remote import Fault, RemoteStatus
from orchestrator.errors import TooLargeError, UserError
from orchestrator.services.base import Context, ServiceError
from orchestrator.services.webhook.calls import BadTokenError, callback_token, read_callback
from orchestrator.tools.simulator.base import Response

SECRET = "s3cr3t-0123456789"
NAME = "ORCHESTRATOR_SECRET_HOOK"
AUTHORIZED = {"secret_headers": {"Authorization": NAME}}
PUBLIC = {"ORCHESTRATOR_PUBLIC_URL": "http://127.0.0.1:7071/"}
KEY = {"ORCHESTRATOR_WEBHOOK_KEY": "a key"}


def test_it_finishes_on_the_reply_and_passes_results_on(sim, drive):
    hook = sim.webhook.add_hook("Export", result={"rows": 12})
    target = drive(hook)
    target.start(parameters={"region": "EMEA"})
    assert (target.accepted.ended.status, target.accepted.ended.result) == ("succeeded", {"rows": 12})
    sent = {"target": "Load", "run_id": "run-1", "day": "2026-03-02", "parameters": {"region": "EMEA"}}
    assert hook.runs[0].request == sent
    assert not target.address.has_history and not target.look()


@pytest.mark.parametrize(
    ("reply", "keys", "status"),
    [
        (Response(204), {}, "succeeded"),
        (Response(202), {}, "succeeded"),
        (Response(200, "ok"), {}, "succeeded"),
        (Response(200, {"Status": "ERROR"}), {}, "failed"),
        (Response(200, {"ok": False}), {}, "failed"),
        (Response(200, {"good": False}), {"status_field": "good"}, "failed"),
        (Response(200, {}), {"status_field": "run.state"}, "failed"),
        (
            Response(200, {"run": {"state": 10}}),
            {"status_field": "run.state", "succeeded": "10"},
            "succeeded",
        ),
        (Response(200, {"status": "completed"}), {"succeeded": "green"}, "failed"),
        (Response(200, {"status": "red"}), {"failed": "red"}, "failed"),
    ],
)
def test_what_a_reply_means(sim, drive, reply, keys, status):
    target = drive(sim.webhook.add_hook("Export"), **keys)
    sim.inject(reply)
    target.start()
    assert target.accepted.ended.status == status


def test_work_that_goes_on_after_the_reply_is_not_a_success(sim, drive):
    assert "finish: poll" in drive(sim.webhook.add_hook("Export", "poll"), finish="reply").refusal().advice


@pytest.mark.parametrize("glitch", ["lost_reply", "error_after"])
def test_a_call_that_may_have_worked_is_not_repeated(sim, drive, glitch):
    sim.inject(glitch)
    assert drive(sim.webhook.add_hook("Export")).refusal().fault is Fault.UNCERTAIN
    assert len(sim.log) == 1


def test_a_redirect_is_not_followed(sim, drive):
    hook = sim.webhook.add_hook("Export")
    sim.inject(Response(307, None, {"Location": hook.url()}))
    assert drive(hook).refusal().fault is Fault.PERMANENT
    assert len(sim.calls) == 1


def test_values_stay_values_in_a_body_and_in_a_query(sim, drive):
    hook, text = sim.webhook.add_hook("Export"), '", "admin": true&x={{day}}'
    body = {"job": 7, "args": ["{{n}}", "for {{who}} on {{day}}"]}
    drive(hook, body=body).start(parameters={"n": 3, "who": text})
    drive(hook, method="GET", url=hook.url() + "?v=1").start(parameters={"who": text})
    assert hook.runs[0].request == {"job": 7, "args": [3, f"for {text} on 2026-03-02"]}
    assert hook.runs[1].request == {"v": "1", "who": text}


def test_results_are_bounded_and_hold_no_secret(sim, drive):
    unfit = {
        "long": "x" * 201,
        "list": [1],
        "access_token": "t",
        "echo": f"a {SECRET}",
        "at": "https://a/?k=1",
    }
    hook = sim.webhook.add_hook("Export", result=unfit | {f"n{n}": n for n in range(99)})
    target = drive(hook, {NAME: f"Bearer {SECRET}"}, **AUTHORIZED)
    target.start()
    assert target.accepted.ended.result == {f"n{n}": n for n in range(20)}


def test_a_secret_that_the_service_quotes_stays_out_of_the_error(sim, drive):
    hook = sim.webhook.add_hook("Export", authorization="Bearer other")
    problem = drive(hook, {NAME: f"Bearer {SECRET}"}, **AUTHORIZED).refusal()
    assert problem.fault is Fault.PERMANENT
    assert "Not accepted: [hidden]" in problem.message


@pytest.mark.parametrize("outcome", ["succeeded", "failed", "cancelled"])
def test_polling_follows_the_address_and_stores_none_of_its_keys(sim, drive, clock, outcome):
    hook = sim.webhook.add_hook("Export", "poll", outcome=outcome)
    target = drive(hook, {NAME: f"{hook.url()}?code={SECRET}"}, url=None, secret_url=NAME)
    handle = target.start()
    assert target.poll(handle).status is RemoteStatus.RUNNING
    clock.advance(minutes=10)
    assert (target.poll(handle).id, target.poll(handle).status) == (handle.id, outcome)

    stored = f"{handle} {urlsafe_b64decode(handle.id)} {target.address} {target.order}"
    assert SECRET not in stored and sim.calls[-1].query["sig"] not in stored
    assert not target.cancel(handle)


def test_a_poll_path_is_filled_from_the_reply(sim, drive, clock):
    hook = sim.webhook.add_hook("Export", "poll", authorization=SECRET)
    target = drive(hook, {NAME: SECRET}, poll_path=f"/webhook/hooks/{hook.id}/runs/{{id}}", **AUTHORIZED)
    handle = target.start()
    clock.advance(minutes=10)
    assert target.poll(handle).status is RemoteStatus.SUCCEEDED


@pytest.mark.parametrize(
    "location",
    ["http://127.0.0.1:81/runs/1", "//localhost/runs/1", "https://127.0.0.1/runs/1", "file:///x", ""],
)
def test_a_polling_address_elsewhere_is_refused(sim, drive, location):
    sim.inject(Response(202, None, {"Location": location}))
    problem = drive(sim.webhook.add_hook("Export", "poll")).refusal()
    assert (problem.fault, problem.code) == (Fault.PERMANENT, "NoPollingAddress")


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Response(202), "running"),
        (Response(202, {"status": "ok"}), "running"),
        (Response(200, {"status": "Warming up"}), "running"),
        (Response(200, {"runtimeStatus": "Terminated"}), "cancelled"),
        (Response(200, {"rows": 1}), "succeeded"),
        (Response(404), None),
    ],
)
def test_what_a_poll_means(sim, drive, reply, status):
    target = drive(sim.webhook.add_hook("Export", "poll"))
    handle = target.start()
    sim.inject(reply)
    run = target.poll(handle)
    assert (run and run.status) == status


def test_a_poll_that_meets_a_web_page_or_a_new_key_is_an_error(sim, drive):
    hook = sim.webhook.add_hook("Export", "poll")
    handle = drive(hook).start()
    sim.inject(Response(200, "<html>Sign in</html>"))
    with pytest.raises(ServiceError, match="web page"):
        drive(hook).poll(handle)
    with pytest.raises(ServiceError, match="key has changed"):
        drive(hook, KEY).poll(handle)


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        ({"state": {"life_cycle": "RUNNING"}}, {}),
        ({"success": True, "done": False}, {"poll_path": "/webhook/runs/{id}"}),
    ],
)
def test_a_status_that_we_cannot_find_is_not_a_success(sim, drive, body, keys):
    target = drive(sim.webhook.add_hook("Export", "poll"), **keys)
    handle = target.start()
    sim.inject(Response(200, body))
    with pytest.raises(ServiceError, match="gave no status"):
        target.poll(handle)


def test_a_secret_that_json_escapes_stays_out_of_the_error_too(sim, drive):
    sim.inject(Response(400, rb'{"message": "Bad key abcd\u002Befgh"}'))
    problem = drive(sim.webhook.add_hook("Export"), {NAME: "abcd+efgh"}, **AUTHORIZED).refusal()
    assert problem.message.endswith("Bad key [hidden]")


def test_polling_works_over_real_http(sim, drive, clock):
    hook = sim.webhook.add_hook("Export", "poll")
    with sim.serve() as server:
        target = drive(hook, url=hook.url(server.url))
        target.kind = type(target.kind)(Context(KEY, clock))
        handle = target.start()
        clock.advance(minutes=10)
        assert target.poll(handle).status is RemoteStatus.SUCCEEDED


def test_a_callback_ends_the_run(sim, drive, clock):
    target = drive(sim.webhook.add_hook("Export", "callback", result={"rows": 3}), PUBLIC | KEY)
    handle = target.start()
    assert not sim.webhook.take_callbacks()
    clock.advance(minutes=10)
    assert target.poll(handle).status is RemoteStatus.RUNNING

    ((url, body),) = sim.webhook.take_callbacks()
    query = dict(parse_qsl(urlsplit(url).query))
    run = read_callback(KEY, query["target"], query["run"], query["token"], json.dumps(body).encode())
    assert url.startswith("http://127.0.0.1:7071/api/callback?")
    assert (run.id, run.status, run.result) == (handle.id, RemoteStatus.SUCCEEDED, {"rows": 3})
    assert query["token"] not in str(handle)


@pytest.mark.parametrize(
    ("env", "target", "run_id", "token"),
    [
        (KEY, "Other", "1", None),
        (KEY, "Load", "2", None),
        ({"ORCHESTRATOR_WEBHOOK_KEY": "another"}, "Load", "1", None),
        (KEY, "Load", "1", "ñ"),
        ({}, "Load", "1", ""),
    ],
)
def test_a_token_is_good_for_one_run_of_one_target(env, target, run_id, token):
    token = callback_token(KEY, "Load", "1") if token is None else token
    with pytest.raises(BadTokenError):
        read_callback(env, target, run_id, token, b'{"status": "ok"}')


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b'{"status": "fine?"}', b"[" * 50_000])
def test_a_callback_without_a_status_is_refused(body):
    with pytest.raises(UserError) as caught:
        read_callback(KEY, "load ", "1", callback_token(KEY, "Load", "1"), body)
    assert not isinstance(caught.value, BadTokenError)


def test_a_large_callback_is_refused():
    with pytest.raises(TooLargeError, match="64 KB"):
        read_callback(KEY, "Load", "1", callback_token(KEY, "Load", "1"), b" " * 70_000)


@pytest.mark.parametrize(
    ("finish", "env", "setting"),
    [("callback", {}, "PUBLIC_URL"), ("poll", {"ORCHESTRATOR_WEBHOOK_KEY": ""}, "WEBHOOK_KEY")],
)
def test_a_missing_setting_shows_before_the_work_starts(sim, drive, finish, env, setting):
    env = {"ORCHESTRATOR_PUBLIC_URL": ""} | env
    assert setting in drive(sim.webhook.add_hook("Export", finish), env).refusal().advice
    assert not sim.calls


def test_a_secret_url_is_held_to_the_same_rules(sim, drive):
    hook = sim.webhook.add_hook("Export")
    problem = drive(hook, {NAME: f"http://me:{SECRET}@127.0.0.1/"}, url=None, secret_url=NAME).refusal()
    assert NAME in problem.message and SECRET not in problem.message
    assert not sim.calls
