"""A dbt Cloud run's tables, from the artifacts of each of its steps."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from orchestrator.errors import UserError
from orchestrator.parsing import dbt
from orchestrator.parsing.fields import Fields
from orchestrator.services.base import ServiceError

_SUCCESS, _ERROR = "10", "20"
_COMMANDS = (*dbt.LOADING_COMMANDS, "test", "retry")
_STEP = re.compile(rf"`dbt (?:-.* )?({'|'.join(_COMMANDS)})[ `]")  # As in: Invoke dbt with `dbt build`

Artifact = Callable[[str, str], Any]  # Reads a file by its name and its step's index.


def built_by(run: Fields, artifact: Artifact, *, retry: bool) -> dbt.Built | None:
    """Each step has files of its own. Without a step's index, dbt Cloud gives only the last step's."""
    results: dict[str, dbt.Result] = {}
    last, fail_fast, explained, left_out = None, False, False, False
    for step in map(Fields, run.get("run_steps") or ()):
        if not _STEP.search(str(step.get("name"))):
            continue
        if step.text("status") not in (_SUCCESS, _ERROR):
            left_out = True  # A failure ends the run, so these models or tests never ran.
            continue
        last = step.required("index")
        payload = Fields(artifact("run_results.json", last), "run_results")
        args = payload.child("args")
        if args.get("which") not in _COMMANDS or dbt.why_no_load(args):
            continue
        found = dbt.read_results(payload)
        results |= {one.id: one for one in found}
        fail_fast |= args.get("fail_fast") is True
        explained |= any(one.status in dbt.FAILED for one in found)
    if last is None:
        return None
    nodes, manifest = list(results.values()), dbt.Manifest()
    # The manifest is large, and a run of named models that went well does not need it.
    if retry or explained or any(one.is_table and not one.relation for one in nodes):
        with suppress(ServiceError, UserError):
            manifest = dbt.read_manifest(Fields(artifact("manifest.json", last), "manifest"))
    done = dbt.built(nodes, manifest, retry=retry, fail_fast=fail_fast)
    besides = run.text("status") == _ERROR and (left_out or not explained)
    return replace(done, other_failure=done.other_failure or besides, retry=retry)
