"""A dbt Cloud job, through version 2 of its API."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from pydantic import Field, PositiveInt

from orchestrator.core.plan.types import Address, Scalar
from orchestrator.core.remote import Fault, Problem, RemoteHistory, RemoteRun, RemoteStatus
from orchestrator.errors import UserError
from orchestrator.parsing.dbt import Built
from orchestrator.parsing.fields import Fields
from orchestrator.services.base import Accepted, Handle, Kind, Order, ServiceError, Spec, Work
from orchestrator.services.dbt_artifacts import built_by
from orchestrator.services.transport.auth import SecretName, secret
from orchestrator.services.transport.clouds import service_url
from orchestrator.services.transport.error_text import plain, without_json
from orchestrator.services.transport.http import Api, Reply, segment, service_time
from orchestrator.services.transport.values import as_object, as_text, bad_parameter, listed_runs

DEFAULT_URL = "https://cloud.getdbt.com"
RUNS_LISTED = 50
LOCKOUT = timedelta(minutes=5)
CAUSE_LENGTH_MAX = 255
ARTIFACT_SECONDS = 10.0  # A run's end waits no longer for any one file.
STEPS = "steps_override"
_OVERRIDES = (
    "git_branch",
    "git_sha",
    "schema_override",
    "target_name_override",
    "dbt_version_override",
    "threads_override",
    "generate_docs_override",
    "timeout_seconds_override",
)
# With one of these, a run builds other code, other models or another schema than the job's own.
_OTHER_WORK = (STEPS, "git_branch", "git_sha", "schema_override", "target_name_override")
_CAUSE = "Refresh orchestrator run "
_ENDS = {"10": RemoteStatus.SUCCEEDED, "20": RemoteStatus.FAILED, "30": RemoteStatus.CANCELLED}
_RELATED = {"include_related": "trigger"}
_ACCESS_ADVICE = (
    "Use a service token that may run the job, and set ORCHESTRATOR_DBT_URL to the account's own address."
)


class DbtCloudSpec(Spec):
    account: PositiveInt
    job: PositiveInt
    token: SecretName = Field("ORCHESTRATOR_SECRET_DBT_TOKEN", description="The setting with the token.")

    def address(self, kind: str) -> Address:
        service = f"dbt_cloud:{self.account}"  # Calls are limited by account.
        return Address(
            kind=kind, spec=self.model_dump(mode="json"), ref=f"{service}:{self.job}", service=service
        )

    def check_rules(self, rules: Any) -> None:
        if "{{" in str(rules.parameters.get(STEPS, "")):
            raise ValueError(
                f"a passed value cannot stand in `{STEPS}`, where it could add commands; give it a "
                "parameter of its own, which dbt reads with var()"
            )
        _overrides(rules.parameters)


class DbtCloudJob(Kind[DbtCloudSpec]):
    spec = DbtCloudSpec

    @cached_property
    def _api(self) -> Api:
        url = service_url(self.context.env, "DBT", DEFAULT_URL)
        return Api(self.context, "dbt Cloud", url, explain=self._explain, access_advice=_ACCESS_ADVICE)

    def look(self, spec: DbtCloudSpec) -> RemoteHistory:
        query = {"job_definition_id": spec.job, "order_by": "-id", "limit": RUNS_LISTED, **_RELATED}
        rows = listed_runs(self._data(self._send(spec, "GET", "/runs/", params=query)), "dbt Cloud")
        runs: list[RemoteRun] = []
        for row in sorted(rows, key=lambda row: str(row["id"]).zfill(20)):
            run = _run(row)
            if _is_retry(row) and runs:
                # Only a job's latest run can be retried, and we retry only our own failures.
                before = runs[-1]
                run = replace(
                    run, could_be_ours=before.could_be_ours and before.status is RemoteStatus.FAILED
                )
            runs.append(run)
        return RemoteHistory(tuple(runs))

    def prepare(self, spec: DbtCloudSpec, work: Work) -> Order:
        secret(self.context.env, spec.token)
        try:
            overrides = _overrides(work.parameters)
        except ValueError as error:
            raise bad_parameter(f"Not started: {error}.") from None
        # Not /jobs/{id}/rerun/: it would resume whichever run failed last, even someone else's.
        if work.retry_of and _can_resume(self._read(spec, work.retry_of), overrides):
            return Order((f"/runs/{segment(work.retry_of)}/retry/", None), {"resumes": work.retry_of})
        tagged = f"{_CAUSE}{quote(work.run_id, safe=':/')}"
        cause = f"{tagged} for {work.target}"[: max(CAUSE_LENGTH_MAX, len(tagged))]
        return Order((f"/jobs/{spec.job}/run/", {"cause": cause, **overrides}), {"tag": work.run_id})

    def start(self, spec: DbtCloudSpec, order: Order) -> Accepted:
        path, body = order.request
        reply = self._send(spec, "POST", path, json=body, start=True)
        if reply.status == 400 and "resumes" in order.memo:
            message = "dbt Cloud no longer lets the failed run resume. The next start is a whole run."
            raise ServiceError(Problem(Fault.UNAVAILABLE, message, "RetryRefused"))
        run_id = as_object(self._data(reply, start=True)).get("id")
        return Accepted(str(run_id) if run_id else None)

    def poll(self, spec: DbtCloudSpec, handle: Handle) -> RemoteRun | None:
        if (row := self._read(spec, handle.id)) is None:
            return None
        run = replace(_run(row), whole=True) if handle.memo else _run(row)
        if run.status in (RemoteStatus.SUCCEEDED, RemoteStatus.FAILED):
            with suppress(ServiceError):
                if (done := self.built(spec, run.id)) and not done.other_failure:
                    return replace(run, tables=done.tables or None)
        return run

    def built(self, spec: DbtCloudSpec, run_id: str) -> Built | None:
        def get(path: str, **query: str) -> Any:
            url = f"/runs/{segment(run_id)}/{path}"
            reply = self._send(spec, "GET", url, params=query, timeout=ARTIFACT_SECONDS)
            if not reply.ok:
                raise ServiceError(self._api.problem(reply))
            return self._api.body(reply)

        row = as_object(get("", include_related='["trigger","run_steps"]').get("data"))
        if "id" not in row or _run(row).status not in (RemoteStatus.SUCCEEDED, RemoteStatus.FAILED):
            return None
        try:
            return built_by(
                Fields(row), lambda name, step: get(f"artifacts/{name}", step=step), retry=_is_retry(row)
            )
        except UserError as error:
            raise ServiceError.permanent(
                f"An artifact is not as dbt writes it: {plain(error)}", "BadReply"
            ) from None

    def cancel(self, spec: DbtCloudSpec, handle: Handle) -> bool:
        self._data(self._send(spec, "POST", f"/runs/{segment(handle.id)}/cancel/"))
        return True

    def verify(self, spec: DbtCloudSpec, handle: Handle) -> Problem | None:
        """After a lost reply, someone's retry of our last failure can be taken for the whole run we sent."""
        if "tag" in handle.memo and (row := self._read(spec, handle.id)) and _is_retry(row):
            message = "The run that succeeded was someone's retry of a part, not the whole run that we sent."
            return Problem(Fault.FAILED, message, "NotOurRun")
        return None

    def _read(self, spec: DbtCloudSpec, run_id: str) -> dict[str, Any] | None:
        reply = self._send(spec, "GET", f"/runs/{segment(run_id)}/", params=_RELATED)
        return None if reply.status == 404 else listed_runs([self._data(reply)], "dbt Cloud")[0]

    def _send(self, spec: DbtCloudSpec, method: str, path: str, **options: Any) -> Reply:
        headers = {"Authorization": f"Token {secret(self.context.env, spec.token)}"}
        return self._api.send(method, f"/api/v2/accounts/{spec.account}{path}", headers=headers, **options)

    def _data(self, reply: Reply, *, start: bool = False) -> Any:
        if not reply.ok:
            problem = self._api.problem(reply, start=start)
            if said := as_object(as_object(reply.json()).get("status")).get("user_message"):
                problem = replace(problem, message=f"{problem.message} {plain(without_json(said))}")
            raise ServiceError(problem)
        return self._api.body(reply, start=start).get("data")

    def _explain(self, reply: Reply) -> Problem | None:
        if reply.status != 429:
            return None
        wait = max(LOCKOUT, self._api.retry_after(reply) or LOCKOUT)
        message = "dbt Cloud refuses this account's calls for five minutes."
        return Problem(Fault.THROTTLED, message, "HTTP429", retry_after=wait)


def _overrides(parameters: Mapping[str, Scalar]) -> dict[str, Any]:
    """The API's own overrides go by their names. Any other parameter is a dbt variable."""
    overrides: dict[str, Any] = {
        name: as_text(value) if name in _OTHER_WORK else value
        for name, value in parameters.items()
        if name in _OVERRIDES
    }
    variables = {name: value for name, value in parameters.items() if name not in (*_OVERRIDES, STEPS)}
    steps = [line.strip() for line in str(parameters.get(STEPS, "")).splitlines() if line.strip()]
    if variables:
        if not steps or any("--vars" in step for step in steps):
            raise ValueError(
                f"the parameter {next(iter(variables))!r} would be a dbt variable, which needs a `{STEPS}` "
                f"parameter with no --vars of its own; the other overrides are {', '.join(_OVERRIDES)}"
            )
        text = json.dumps(variables, ensure_ascii=False).replace("'", "\\u0027")  # It cannot end the quotes.
        steps = [f"{step} --vars '{text}'" for step in steps]
    return overrides | ({STEPS: steps} if steps else {})


def _is_retry(row: dict[str, Any]) -> bool:
    # The spec does not say which way `retrying_run_id` points, but a retry is the newer of the two.
    other = row.get("retrying_run_id")
    if isinstance(other, int) and isinstance(row["id"], int) and other < row["id"]:
        return True
    return as_object(row.get("trigger")).get("cause_category") == "rerun"


def _can_resume(row: dict[str, Any] | None, overrides: dict[str, Any]) -> bool:
    if not row or not row.get("can_retry") or _ENDS.get(str(row.get("status"))) is not RemoteStatus.FAILED:
        return False
    # A retry takes no body, so it would repeat the parameters of a plan that has since changed.
    trigger = as_object(row.get("trigger"))
    return _is_retry(row) or all((trigger.get(key) or None) == overrides.get(key) for key in _OTHER_WORK)


def _run(row: dict[str, Any]) -> RemoteRun:
    status = _ENDS.get(str(row.get("status")), RemoteStatus.RUNNING)
    trigger, is_retry = as_object(row.get("trigger")), _is_retry(row)
    # A retry may repeat the cause of the run that it resumes.
    tagged = None if is_retry else re.match(rf"{_CAUSE}(\S+)", str(trigger.get("cause")))
    problem = None
    if status is RemoteStatus.FAILED:
        said = plain(without_json(row.get("status_message")))
        problem = Problem(Fault.FAILED, said or "The dbt run ended in an error.")
    return RemoteRun(
        str(row["id"]),
        status,
        service_time(row.get("created_at")),  # A queued run has no `started_at`.
        None if status is RemoteStatus.RUNNING else service_time(row.get("finished_at")),
        problem,
        whole=bool(trigger)
        and not is_retry
        and trigger.get("cause_category") != "ci"
        and not any(trigger.get(key) for key in _OTHER_WORK),
        could_be_ours=bool(tagged) or is_retry or not trigger,
        tag=unquote(tagged[1]) if tagged else None,
    )
