"""Query scale-out. With automatic sync off, readers see an API refresh only once it has been synced."""

from dataclasses import replace
from datetime import datetime, timedelta

from orchestrator.core.remote import Fault, Problem, RemoteRun, RemoteStatus
from orchestrator.services.base import ServiceError
from orchestrator.services.powerbi.catalog import PowerBIItem
from orchestrator.services.powerbi.runs import Row, word
from orchestrator.services.transport.http import Api, service_time
from orchestrator.services.transport.values import as_object

SYNC_WITHIN = timedelta(minutes=30)
NOT_SYNCED = Problem(
    Fault.PERMANENT,
    "The refresh completed, but the model's read-only replicas were not synced, so readers see old data.",
    "ReplicasNotSynced",
    "Turn `autoSyncReadOnlyReplicas` on in the model's scale-out settings, or sync them by hand.",
)


def lagging(api: Api, model: PowerBIItem) -> Row | None:
    """The sync status of replicas that are behind and will not catch up by themselves."""
    try:
        settings = as_object(api.get(model.path).get("queryScaleOutSettings"))
    except ServiceError as error:
        if error.problem.fault is Fault.PERMANENT:  # The identity may not read the model's settings.
            return None
        raise
    if not settings.get("maxReadOnlyReplicas") or settings.get("autoSyncReadOnlyReplicas") is not False:
        return None
    reply = api.send("GET", f"{model.path}/queryScaleOut/syncStatus")
    if not reply.ok and (problem := api.problem(reply)).fault is not Fault.PERMANENT:
        raise ServiceError(problem)
    status = as_object(reply.json()) if reply.ok else {}
    switched_off = word(status, "scaleOutStatus") not in ("", "enabled", "unavailable")
    return None if switched_off or _is_latest(status, "minActiveReadVersion") else status


def synced(api: Api, model: PowerBIItem, run: RemoteRun, now: datetime) -> RemoteRun:
    """Our success as readers see it: still running until the replicas have it. Asks for the sync."""
    status = lagging(api, model)
    if status is None:
        return run
    failed = replace(run, status=RemoteStatus.FAILED, problem=NOT_SYNCED)
    if not _is_latest(status, "targetSyncVersion"):
        reply = api.send("POST", f"{model.path}/queryScaleOut/sync")
        if not reply.ok:
            if (problem := api.problem(reply)).fault is Fault.PERMANENT:
                return failed
            raise ServiceError(problem)
        if _is_latest(as_object(reply.json()), "targetSyncVersion"):  # Begun only now, however late we are.
            return replace(run, status=RemoteStatus.RUNNING, ended_at=None)
    began = service_time(status.get("syncStartTime")) if _is_latest(status, "targetSyncVersion") else None
    since = began or run.ended_at
    if since and now - since > SYNC_WITHIN:
        return failed
    return replace(run, status=RemoteStatus.RUNNING, ended_at=None)


def _is_latest(status: Row, key: str) -> bool:
    return status.get(key) is not None and status[key] == status.get("commitVersion")
