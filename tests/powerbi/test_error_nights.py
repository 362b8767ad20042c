"""What an error leads to over a whole night, and what people read of it."""

import json

import httpx
import pytest

from orchestrator.core.remote import Fault, RemoteStatus
from orchestrator.services.transport.http import Api, Reply
from orchestrator.services.webhook.replies import remote_run
from orchestrator.tools.simulator.powerbi.errors import FAILURES
from tests.support.world import World

NESTED = json.dumps({"error": {"code": "DiskFull", "message": "No room is left."}})


def reply(status, **error):
    return Reply(status, httpx.Headers(), json.dumps({"error": error}).encode())


def test_only_the_code_says_that_a_token_has_expired(sim):
    api = Api(sim.context(), "Power BI")
    assert api.problem(reply(403, code="TokenExpired")).fault is Fault.UNAVAILABLE
    named = reply(403, code="Forbidden", message="No access to 'TokenExpired report'.")
    assert api.problem(named).fault is Fault.PERMANENT


@pytest.mark.parametrize("message", [NESTED, f"It failed: {NESTED}", json.loads(NESTED)])
def test_a_refusal_shows_no_json(message):
    assert reply(400, code="Bad", message=message).error() == ("Bad", "No room is left. (DiskFull)")


def test_a_webhooks_failure_shows_no_json_and_no_secret_that_was_escaped_in_it():
    class Secrets:
        def hide(self, text):
            return text.replace("blå", "***")

    body = {"message": json.dumps({"message": "Wrong word blå"})}
    assert remote_run("r", RemoteStatus.FAILED, body, Secrets()).problem.message == "Wrong word ***"


@pytest.mark.parametrize(("minutes", "starts"), [(5, 1), (65, 3)])
def test_a_credentials_error_is_retried_only_after_an_hour_of_loading(minutes, starts):
    world = World(dedicated=True)
    world.model("Sales", after="dwh", outcome="credentials", minutes=minutes)
    world.at("01:00").succeeded("dwh").at("12:00", every=300)
    assert (len(world.starts), world.alerts) == (starts, [("refresh_failed", "Sales")])


def test_a_data_check_that_is_always_put_off_ends_with_an_alert():
    world = World(dedicated=True)
    world.model("Sales", after="dwh", check='EVALUATE ROW("n", 1)')
    world.succeeded("dwh").at("00:01").sim.powerbi.overloaded = True
    assert world.at("05:30", every=300).state("Sales") != "failed"
    assert world.at("08:00", every=300).state("Sales") == "failed"
    assert "could not be checked for 6 hours" in world.why("Sales")
    assert ("refresh_failed", "Sales") in world.alerts
    assert len(world.starts) == 1


@pytest.mark.parametrize(("said", "pauses"), [("", False), ("The source is being restored.", True)])
def test_the_catch_all_code_pauses_a_pool_only_with_the_same_words(monkeypatch, said, pauses):
    monkeypatch.setitem(FAILURES, "failed", ("ModelRefresh_ShortMessage_ProcessingError", said))
    world = World(dedicated=True).pool("gateway", 3)
    for name in ("Budget", "Fleet", "Leads"):
        world.model(name, after="dwh", outcome="failed", pools=["gateway"])
    world.succeeded("dwh").at("00:08")
    assert len(world.starts) == 3
    assert (("pool_tripped", "gateway") in world.alerts) is pauses
