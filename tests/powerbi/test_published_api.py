"""Our requests and the simulator's replies, held to Microsoft's description of the API."""

import copy
import json
import re

import pytest
from jsonschema import Draft4Validator

from orchestrator.core.remote import RemoteStatus
from orchestrator.services.base import Handle
from orchestrator.services.powerbi.catalog import Catalog, PowerBIItem
from orchestrator.services.powerbi.dataflow import Dataflow
from orchestrator.tools.simulator.base import Response
from tests.support.powerbi import HOUR, Driver, model

MODEL = "/v1.0/myorg/groups/{groupId}/datasets/{datasetId}"


@pytest.fixture(scope="module")
def swagger(shared):
    return json.loads((shared / "public" / "powerbi-swagger.json").read_text(encoding="utf-8"))


def corrected(swagger):
    """Closed to unknown keys, and mended where the description is known to be behind the service."""
    definitions = copy.deepcopy(swagger["definitions"])
    for definition in definitions.values():
        for part in definition.pop("allOf", ()):
            part = swagger["definitions"][part["$ref"].split("/")[-1]] if "$ref" in part else part
            definition.setdefault("properties", {}).update(part.get("properties", {}))
        if "properties" in definition:
            definition["additionalProperties"] = False
    del definitions["DatasetRefreshRequest"]["required"]  # Its own text forbids notifyOption when enhanced.
    for name, key in [
        ("DatasetRefreshRequest", "timeout"),
        ("Refresh", "extendedStatus"),
        ("DatasetRefreshObjects", "status"),
    ]:
        definitions[name]["properties"][key] = {"type": "string"}
    for key in ("isRefreshable", "isEffectiveIdentityRolesRequired"):
        definitions["Dataset"]["properties"][key] = {"type": "boolean"}
    definitions["DatasetRefreshDetail"]["properties"]["status"]["enum"].append("Cancelled")
    definitions["DataflowTransactionStatus"]["properties"]["status"]["enum"].append("SuccessfullyMarked")
    return definitions


def use_every_route(sim):
    check = 'EVALUATE ROW("n", 1)'
    keys = {"tables": "Orders", "max_parallelism": 2, "effective_date": "2026-03-01", "check": check}
    source = {"datasourceType": "Sql", "connectionDetails": {"server": "s"}}
    sales = model(
        sim, True, keys, outcome=["failed", "succeeded"], tables={"Orders": ["1"]}, sources=[source]
    )
    workspace = sales.item.workspace
    sales.finish()
    sales.finish()
    sales.verify()
    handle = sales.start()
    sales.poll(handle)
    sales.cancel(handle)
    sales.poll(handle)
    Driver(sim, sales.item, refresh="standard").start()
    sales.look()
    flow = Driver(sim, sim.powerbi.add_dataflow("A", workspace), Dataflow)
    sales.item.upstream = sim.powerbi.add_dataflow("B", workspace).upstream = [flow.item]
    flow.start()
    flow.cancel(Handle(flow.look().runs[0].id))
    sim.clock.advance(HOUR)
    catalog = Catalog(sim.context())
    catalog.workspaces()
    catalog.capacities()
    catalog.model_lineage(workspace.id)
    for item in catalog.models(workspace.id) + catalog.dataflows(workspace.id):
        catalog.data_sources(item)
        catalog.schedule(item)
        catalog.set_schedule(item, False)
    catalog.dataflow_lineage(item)
    catalog.api.get(PowerBIItem("semantic_model", workspace.id, sales.item.id).path)


def test_requests_and_replies_fit_the_description(sim, swagger, monkeypatch):
    exchanges, handle = [], sim.powerbi.handle
    monkeypatch.setattr(
        sim.powerbi, "handle", lambda call: exchanges.append((call, handle(call))) or exchanges[-1][1]
    )
    use_every_route(sim)

    definitions, used = corrected(swagger), set()
    templates = sorted(swagger["paths"], key=lambda path: path.count("{"))
    for call, reply in exchanges:
        path = next(one for one in templates if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", one), call.path))
        operation = swagger["paths"][path][call.method.lower()]
        used.add((path, call.method.lower()))
        assert set(call.query) <= {one["name"] for one in operation["parameters"] if one["in"] == "query"}
        asked = next((one["schema"] for one in operation["parameters"] if one["in"] == "body"), None)
        for schema, body in (
            (asked, call.json),
            (operation["responses"][str(reply.status)].get("schema"), reply.body),
        ):
            Draft4Validator({**(schema or {"type": "null"}), "definitions": definitions}).validate(body)
    assert used == {(path, method) for path, methods in swagger["paths"].items() for method in methods}


def examples(swagger, path):
    for example in swagger["paths"][path]["get"]["x-ms-examples"].values():
        for status, response in example["responses"].items():
            yield Response(int(status), response["body"])


def test_microsofts_own_examples_are_read(sim, swagger):
    sales, runs = model(sim, dedicated=True), []
    for reply in examples(swagger, f"{MODEL}/refreshes"):
        sim.inject(reply, path="/refreshes")
        runs += sales.look().runs
    for reply in examples(swagger, f"{MODEL}/refreshes/{{refreshId}}"):
        sim.inject(reply, path="/refreshes/")
        runs.append(sales.poll(Handle("id", {"enhanced": True})))
    assert {run.status for run in runs} == {RemoteStatus.RUNNING, RemoteStatus.SUCCEEDED, RemoteStatus.FAILED}
    assert all(run.started_at and (run.ended_at is None) == (run.status == "running") for run in runs)
    assert "BadCredentials" in {run.problem.code for run in runs if run.problem}
