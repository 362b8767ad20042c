import json
import shlex
from datetime import timedelta

import pytest

from orchestrator.core.remote import Fault, RemoteStatus
from orchestrator.errors import UserError
from orchestrator.services.base import Handle, ServiceError
from orchestrator.tools.simulator.base import Response


@pytest.fixture
def job(sim):
    return sim.dbt_cloud.add_job("Core", outcome=["failed", "succeeded"])


@pytest.fixture
def target(job, drive):
    return drive(job)


@pytest.fixture
def failed(target, clock):
    handle = target.start("first")
    clock.advance(minutes=10)
    return handle.id


@pytest.mark.parametrize("run_id", ["a1b2", "Core for all/2026-03-02 ñ 100%"])
def test_our_run_id_comes_back_as_the_tag(target, run_id):
    handle = target.start(run_id)
    assert target.look()[handle.id].tag == run_id


def test_a_failure_resumes_from_where_it_stopped(job, target, failed):
    handle = target.start("second", retry_of=failed)
    assert job.resumed[handle.id].id == failed
    seen = target.look()[handle.id]
    assert (seen.tag, seen.could_be_ours, seen.whole) == (None, True, False)
    assert target.poll(handle).whole
    assert target.verify(handle) is None


@pytest.mark.parametrize("why", ["new load", "not latest", "unsupported", "gone", "new parameters"])
def test_otherwise_the_whole_job_runs_again(job, target, failed, why):
    job.resumable = why != "unsupported"
    if why == "not latest":
        job.refresh()
    retry_of = {"new load": None, "gone": "999"}.get(why, failed)
    parameters = {"git_branch": "fix"} if why == "new parameters" else {}
    handle = target.start("second", retry_of=retry_of, parameters=parameters)
    assert not job.resumed
    assert target.look()[handle.id].tag == "second"


def test_a_retry_that_is_overtaken_at_the_last_moment_starts_nothing(job, target, failed):
    order = target.prepare("second", retry_of=failed)
    job.refresh()
    with pytest.raises(ServiceError) as caught:
        target.kind.start(target.spec, order)
    assert caught.value.problem.fault is Fault.UNAVAILABLE
    assert len(job.runs) == 2


def test_a_retry_of_someone_elses_failure_is_not_ours(job, target, clock):
    job.refresh()
    clock.advance(minutes=10)
    theirs = job.retry()
    assert not target.look()[theirs.id].could_be_ours


def test_someones_retry_of_our_failure_does_not_pass_for_the_whole_run_that_we_sent(job, target, failed, sim):
    sim.inject("lost_request", method="POST")
    target.refusal()
    theirs = job.retry()
    assert target.verify(Handle(theirs.id, target.order.memo)).code == "NotOurRun"


def test_a_retry_that_repeats_our_cause_has_no_tag(target, sim):
    row = {"id": 8, "status": 3, "retrying_run_id": 7, "trigger": {"cause": "Refresh orchestrator run a"}}
    sim.inject(Response(200, {"data": [row]}))
    assert target.look()["8"].tag is None


@pytest.mark.parametrize(
    ("overrides", "whole"),
    [({}, True), ({"steps_override": ["dbt test"]}, False), ({"schema_override": "dev"}, False)],
)
def test_others_runs_are_whole_only_without_overrides(job, target, overrides, whole):
    theirs = job.refresh("portal", overrides)
    assert target.look()[theirs.id].whole is whole


def test_the_newest_runs_are_listed_and_a_queued_one_counts_as_running(job, target, clock):
    for _ in range(120):
        last = job.refresh()
    seen = target.look()[last.id]
    assert (seen.status, seen.started_at) == (RemoteStatus.RUNNING, clock())


def test_other_parameters_become_variables_that_stay_text(job, target):
    text = "O'Brien' --full-refresh\ndbt run-operation drop"
    target.start(parameters={"steps_override": "dbt seed\ndbt build", "who": text, "git_branch": 2026})
    sent = job.runs[0].request
    assert sent["git_branch"] == "2026"
    words = [shlex.split(step) for step in sent["steps_override"]]
    assert [step[:-1] for step in words] == [["dbt", "seed", "--vars"], ["dbt", "build", "--vars"]]
    assert json.loads(words[0][-1]) == {"who": text}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"parameters": {"region": "EMEA"}}, "needs a `steps_override`"),
        ({"parameters": {"steps_override": "dbt build -s {{model}}"}}, "could add commands"),
        ({"token": "dbtc_abcdef"}, "not the secret"),
    ],
)
def test_the_plan_is_refused(job, load, keys, message):
    with pytest.raises(UserError, match=message) as caught:
        load(job.keys | keys)
    assert "dbtc_" not in str(caught.value)


def test_throttling_lasts_five_minutes(target, sim, clock):
    sim.dbt_cloud.calls_per_minute = 1
    target.look()
    problem = target.refusal()
    assert (problem.fault, problem.retry_after) == (Fault.THROTTLED, timedelta(minutes=5))
    clock.advance(minutes=4)
    assert target.refusal().fault is Fault.THROTTLED
    clock.advance(minutes=1)
    assert target.start().id


@pytest.mark.parametrize(("token", "said"), [("wrong", "Invalid token"), ("", "is not set")])
def test_a_bad_token_is_permanent(job, drive, token, said):
    problem = drive(job, {"ORCHESTRATOR_SECRET_DBT_TOKEN": token}).refusal()
    assert problem.fault is Fault.PERMANENT
    assert said in problem.message
