"""Give each target of a plan a stand-in in the simulator, and cut the plan off from all that is real."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

from orchestrator.core.plan.graph import Graph
from orchestrator.core.plan.names import key_of
from orchestrator.core.plan.types import Address, Plan
from orchestrator.engine.services import spec_of
from orchestrator.services.dbt_cloud import DbtCloudSpec
from orchestrator.services.devops import DevOpsSpec
from orchestrator.services.fabric.items import FabricSpec
from orchestrator.services.powerbi.dataflow import DataflowSpec
from orchestrator.services.powerbi.locator import Located, guid
from orchestrator.services.powerbi.model_spec import ModelSpec
from orchestrator.services.webhook.spec import WebhookSpec
from orchestrator.tools.demo.night import Behaviour, Night
from orchestrator.tools.simulator.powerbi.items import Dataflow, Refreshable, Workspace
from orchestrator.tools.simulator.workload import Workload
from orchestrator.tools.simulator.world import IN_PROCESS_URL, Simulator

Thing = Refreshable | Workload
_CONTROL_SETTING = "ORCHESTRATOR_SECRET_DEMO_CONTROL_TABLE"
_CONTROL_SQL = "select table_name, partition_name, row_count from changed where target = :target"


class StandIns:
    """`plan` and `env` are all that the engine is given. Neither holds a real address or secret."""

    def __init__(self, sim: Simulator, night: Night, folder: Path) -> None:
        self._sim, self._night = sim, night
        self._workspaces: dict[str, Workspace] = {}
        self._by_ref: dict[str, Thing] = {}
        self._control_file = folder / "control-table.db"
        self.things: dict[str, Thing] = {}  # By the name of a target, or of a watched job.
        self.targets_of: dict[str, list[str]] = defaultdict(list)  # By the id of a thing.
        self.env = {**sim.env(), **sim.webhook.env, "ORCHESTRATOR_PUBLIC_URL": IN_PROCESS_URL}
        self.plan = self._plan(night.plan)
        self._link_dataflows(Graph(night.plan))

    def _plan(self, plan: Plan) -> Plan:
        for name, job in plan.jobs.items():
            if job.watch:
                self._add(name, job.watch, Behaviour())
        targets = {}
        for name, target in plan.targets.items():
            behaviour = self._night.behaviours.get(name, Behaviour())
            thing = self._add(name, target.address, behaviour)
            self.targets_of[thing.id].append(name)
            spec = {**target.address.spec, **self._redirected(name, target.address, behaviour)}
            address = target.address.model_copy(update={"spec": spec})
            targets[name] = target.model_copy(update={"address": address})
        return plan.model_copy(update={"targets": targets, "alerts": {}})

    def _link_dataflows(self, graph: Graph) -> None:
        for node in graph.targets():
            flow, spec = self.things[node.name], spec_of(node.target.address)
            if isinstance(flow, Dataflow) and isinstance(spec, DataflowSpec) and spec.linked_only:
                inputs = (self.things.get(edge.name) for edge in node.edges)
                flow.upstream = [source for source in inputs if isinstance(source, Dataflow)]

    def _add(self, name: str, address: Address, behaviour: Behaviour) -> Thing:
        # Two targets that run one pipeline share it, so that one can find it busy with the other.
        key = address.ref if address.has_history else name
        if key not in self._by_ref:
            thing = self._by_ref[key] = self._make(name, address, behaviour)
            thing.duration, thing.outcome = list(behaviour.takes), list(behaviour.outcomes)
        self.things[name] = self._by_ref[key]
        match spec_of(address):
            case DbtCloudSpec(token=setting):
                self.env[setting] = next(iter(self._sim.dbt_cloud.env.values()))
            case DevOpsSpec(token=str(setting)):
                self.env[setting] = next(iter(self._sim.devops.env.values()))
        return self.things[name]

    def _make(self, name: str, address: Address, behaviour: Behaviour) -> Thing:
        sim, thing = self._sim, None
        match spec := spec_of(address):
            case DataflowSpec(generation=2):
                place = self.workspace(spec.workspace or "").id
                thing = sim.fabric.add_item(
                    name, "dataflow", workspace=place, id=guid(spec.id), refuses_principal=False
                )
            case Located():
                workspace, item_id = self.workspace(spec.workspace or ""), guid(spec.id)
                shown = name if item_id else spec.item_name
                if isinstance(spec, DataflowSpec):
                    return sim.powerbi.add_dataflow(shown, workspace, item_id)
                return sim.powerbi.add_model(
                    shown, workspace, item_id, answer=list(behaviour.check_gives) or 1
                )
            case FabricSpec():
                thing = sim.fabric.add_item(name, spec.type, workspace=str(spec.workspace), id=str(spec.id))
            case DbtCloudSpec():
                thing = sim.dbt_cloud.add_job(name, account=spec.account, id=spec.job)
            case DevOpsSpec():
                place_keys = {"organization": spec.organization, "project": spec.project}
                thing = sim.devops.add_pipeline(name, id=spec.pipeline, **place_keys)
            case WebhookSpec():
                thing = sim.webhook.add_hook(name, spec.finish, result=dict(behaviour.result))
        assert isinstance(thing, Workload), f"the simulator has no stand-in for a {address.kind}"
        return thing

    def workspace(self, written: str) -> Workspace:
        workspace_id = guid(written)
        key = workspace_id or key_of(written)
        if key not in self._workspaces:
            name = self._night.workspace_names.get(key, written)
            dedicated = written not in self._night.shared_capacity
            self._workspaces[key] = self._sim.powerbi.add_workspace(name, workspace_id, dedicated)
        return self._workspaces[key]

    def _redirected(self, name: str, address: Address, behaviour: Behaviour) -> dict[str, Any]:
        """The keys to replace, for the two kinds that name a place of their own to call."""
        spec = spec_of(address)
        if isinstance(spec, WebhookSpec):
            # The stand-in speaks its own protocol, whatever the real endpoint's is.
            keys: dict[str, Any] = {"url": self.things[name].keys["url"], "secret_url": None}
            keys |= {"secret_headers": {}, "poll_path": None, "status_field": None}
            keys |= {"succeeded": [], "failed": []}
            if spec.finish == "callback" and spec.body is not None:
                return {**keys, "body": {**spec.body, "callback_url": "{{callback_url}}"}}
            return keys
        keys = {}
        if isinstance(spec, ModelSpec) and spec.check and not behaviour.check_gives:
            keys["check"] = {"query": spec.check.query}  # The stand-in holds no rows to match a count.
        if isinstance(spec, ModelSpec) and spec.changes and spec.changes.query:
            self._write_control_table(name, behaviour)
            query = {"driver": "sqlite3", "connection": _CONTROL_SETTING, "sql": _CONTROL_SQL}
            keys["changes"] = {**address.spec["changes"], "query": query}
        return keys

    def _write_control_table(self, name: str, behaviour: Behaviour) -> None:
        self.env[_CONTROL_SETTING] = str(self._control_file)
        rows = [(name, row.table, row.partition, row.rows) for row in behaviour.control_table]
        with closing(sqlite3.connect(self._control_file)) as db, db:
            db.execute("create table if not exists changed (target, table_name, partition_name, row_count)")
            db.executemany("insert into changed values (?, ?, ?, ?)", rows)
