"""Report Airflow's DAGs and tasks. The workers need this package, or a copy of its client.py.

A whole DAG:  DAG("warehouse", **DAG_CALLBACKS), with on_execute_callback=dag_started on its first task.
One task, as "warehouse.load":  PythonOperator(task_id="load", **TASK_CALLBACKS).
A mapped task takes the same callbacks, in partial(). Its copies are the parts of one run.
"""

from datetime import datetime

from orchestrator.client import Client

# States in which a copy ended without running, so that no callback of its own reports it.
_NEVER_RAN = {"skipped": "skipped", "upstream_failed": "failed"}
_NOT_BEGUN = (None, "scheduled", "queued")


def _report(context, job, status, started_at, **fields):
    # A cleared run keeps its run id, but the client stamps each report with an id and a time of its own.
    Client().report(
        job,
        status,
        run_id=context["run_id"],
        started_at=started_at,
        message=str(context.get("exception") or "") if status == "failed" else "",
        **fields,
    )


def _dag(status):
    def callback(context):
        # Airflow has no callback for a DAG's start, so "started" is sent by its first task.
        run = context["dag_run"]
        _report(context, run.dag_id, status, None if status == "started" else run.start_date)

    return callback


def _task(status):
    def callback(context):
        task = context["ti"]
        job = f"{task.dag_id}.{task.task_id}"
        if getattr(task, "map_index", -1) < 0:
            _report(context, job, status, task.start_date)
        else:
            _report_copy(context, job, status)

    return callback


def _report_copy(context, job, status):
    task, now = context["ti"], datetime.now().astimezone()
    copies = _copies(context)
    others = {index: state for index, state in copies.items() if index != task.map_index}
    waiting = [index for index, state in others.items() if state in _NOT_BEGUN]
    # Clearing raises max_tries. Only the cleared copies run again, so their full number is never reached.
    cleared = hasattr(task, "max_tries") and task.max_tries > (task.task.retries or 0)
    parts = None if cleared else len(copies)
    if status != "started" and not waiting:
        for index, state in others.items():
            if state in _NEVER_RAN:
                _report(context, job, _NEVER_RAN[state], None, part=index, parts=parts)
    elif status != "started" and cleared:
        _report(context, job, "started", now, part=waiting[0])  # Keeps the run open until that copy has run.
    _report(context, job, status, task.start_date, part=task.map_index, parts=parts)


def _copies(context):
    """The state of each copy of a mapped task, by its index."""
    task, run_id = context["ti"], context["run_id"]
    if not hasattr(task, "get_task_states"):  # Airflow 2.
        return dict.fromkeys(range(context["expanded_ti_count"]), "unknown")
    states = task.get_task_states(task.dag_id, task_ids=[task.task_id], run_ids=[run_id])[run_id]
    # The keys are "load_0", "load_1" and so on. A cleared task that expands to fewer copies removes the rest.
    return {int(key.rpartition("_")[2]): state for key, state in states.items() if state != "removed"}


dag_started = _dag("started")
DAG_CALLBACKS = {"on_success_callback": _dag("succeeded"), "on_failure_callback": _dag("failed")}
# There is no on_retry_callback: a task or a copy that waits for its retry is still running.
TASK_CALLBACKS = {
    "on_execute_callback": _task("started"),
    "on_success_callback": _task("succeeded"),
    "on_failure_callback": _task("failed"),
    "on_skipped_callback": _task("skipped"),
}
