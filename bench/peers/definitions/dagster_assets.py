"""The jobs as external assets, and one asset for each model. Runs in Dagster's environment."""

import json
import os

import dagster as dg
import dagster_powerbi.resource
from dagster_powerbi import PowerBIToken, PowerBIWorkspace

NIGHT = json.loads(os.environ["PEER_NIGHT"])
MODELS = NIGHT["models"]
IN_FLIGHT = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED")]

# The library has no setting for its address. With a ready token it never calls the sign-in service.
dagster_powerbi.resource.BASE_API_URL = f"{NIGHT['powerbi_url']}/v1.0/myorg"
TOKEN = PowerBIToken(api_token="local")


def eager_asset(model):
    # The library's own asset builder makes the same call, but takes no pool.
    @dg.asset(
        name=model["name"],
        deps=model["after"],
        pool="powerbi",
        op_tags={"dagster/priority": str(-model["priority"])},
        automation_condition=dg.AutomationCondition.eager(),
    )
    def refresh(power_bi: PowerBIWorkspace) -> None:
        power_bi.trigger_and_poll_refresh(model["id"])

    return refresh


def last_load(instance, job):
    """Names the job's last load, unless there is none or the job runs again."""
    ended = instance.fetch_materializations(dg.AssetKey(job), limit=1).records
    began = instance.fetch_observations(
        dg.AssetKey(job), limit=1
    ).records  # A job reports its start this way.
    if not ended or (began and began[0].storage_id > ended[0].storage_id):
        return None
    return str(ended[0].storage_id)


def unseen_loads(instance, models):
    """By model: the loads of its inputs, if all have ended and the model has not had them."""
    by_job = {job: last_load(instance, job) for job in {job for model in models for job in model["after"]}}
    latest = instance.get_latest_materialization_events([dg.AssetKey(model["name"]) for model in models])
    unseen = {}
    for model in models:
        loads, last = [by_job[job] for job in model["after"]], latest.get(dg.AssetKey(model["name"]))
        seen = last and last.asset_materialization.metadata["loads"].value
        if all(loads) and seen != ",".join(loads):
            unseen[model["name"]] = ",".join(loads)
    return unseen


def gated_asset(model):
    pool = next(iter(model["pools"]), None)

    @dg.asset(name=model["name"], deps=model["after"], pool=pool, output_required=False)
    def refresh(context: dg.AssetExecutionContext, power_bi: PowerBIWorkspace):
        # An input may have started again while the run was in the queue.
        if loads := unseen_loads(context.instance, [model]).get(model["name"]):
            power_bi.trigger_and_poll_refresh(model["id"])
            yield dg.MaterializeResult(metadata={"loads": loads})

    return refresh


# An automation condition would put all ready models in one run. A run each lets the queue order them.
@dg.sensor(
    asset_selection=[model["name"] for model in MODELS],
    minimum_interval_seconds=1,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def loads_landed(context: dg.SensorEvaluationContext):
    busy = {run.tags.get("model") for run in context.instance.get_runs(dg.RunsFilter(statuses=IN_FLIGHT))}
    unseen = unseen_loads(context.instance, MODELS)
    for model in sorted(MODELS, key=lambda model: model["priority"]):
        if model["name"] not in busy and (loads := unseen.get(model["name"])):
            yield dg.RunRequest(
                run_key=f"{model['name']}:{loads}",
                asset_selection=[dg.AssetKey(model["name"])],
                tags={"model": model["name"], "dagster/priority": str(-model["priority"])},
            )


jobs = [dg.AssetSpec(job) for job in sorted({run["job"] for run in NIGHT["job_runs"]})]
workspace = {"credentials": TOKEN, "workspace_id": NIGHT["workspace"]}
if NIGHT["tuned"]:
    defs = dg.Definitions(
        assets=[*jobs, *map(gated_asset, MODELS)],
        sensors=[loads_landed],
        resources={"power_bi": PowerBIWorkspace(**workspace, refresh_poll_interval=1)},
        executor=dg.in_process_executor,
    )
else:
    # The default sensor, but switched on.
    automation = dg.AutomationConditionSensorDefinition(
        "automation", target=dg.AssetSelection.all(), default_status=dg.DefaultSensorStatus.RUNNING
    )
    defs = dg.Definitions(
        assets=[*jobs, *map(eager_asset, MODELS)],
        sensors=[automation],
        resources={"power_bi": PowerBIWorkspace(**workspace)},
    )
