"""One asset-triggered DAG for each model. Runs in Airflow's environment."""

import json
import os

from airflow.providers.microsoft.azure.operators.powerbi import PowerBIDatasetRefreshOperator
from airflow.sdk import DAG, Asset, AssetAll, AssetAny, Variable, get_parsing_context
from airflow.sdk.exceptions import AirflowSkipException

NIGHT = json.loads(os.environ["PEER_NIGHT"])


class GatedRefresh(PowerBIDatasetRefreshOperator):
    """An asset cannot say that its job runs again, so each job also keeps its state in a variable.

    The check is inside the operator because a task of its own would add a turn of the scheduler.
    """

    def __init__(self, *, after, **kwargs):
        super().__init__(**kwargs)
        self.after = after

    def execute(self, context):
        loads = [Variable.get(job, "running") for job in self.after]
        if "running" in loads:
            raise AirflowSkipException("An input has not ended; its success triggers the DAG again.")
        if Variable.get(f"seen_{self.dag_id}", "") == ",".join(loads):
            raise AirflowSkipException("The last refresh saw these loads.")
        Variable.set(f"seen_{self.dag_id}", ",".join(loads))
        super().execute(context)


# A task parses this file each time it starts or resumes, and needs only its own DAG.
wanted = get_parsing_context().dag_id if NIGHT["tuned"] else None
for model in NIGHT["models"]:
    if wanted not in (None, model["name"]):
        continue
    inputs = [Asset(job) for job in model["after"]]
    refresh = {
        "task_id": "refresh",
        "group_id": NIGHT["workspace"],
        "dataset_id": model["id"],
        "pool": next(iter(model["pools"]), "default_pool"),
        "priority_weight": 100 - model["priority"],
    }
    if NIGHT["tuned"]:
        # With AssetAll, a rerun of one input of two would trigger nothing.
        with DAG(model["name"], schedule=AssetAny(*inputs), max_active_runs=1):
            GatedRefresh(after=model["after"], check_interval=1, **refresh)
    else:
        with DAG(model["name"], schedule=AssetAll(*inputs)):
            PowerBIDatasetRefreshOperator(**refresh)
