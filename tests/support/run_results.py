"""run_results.json as dbt 1.10 and 1.11 write it, less the keys that nothing reads."""


def node(unique_id, status="success", **others):
    kind, _, name = unique_id.partition(".")
    relation = f'"wh"."marts"."{name}"' if kind in ("model", "snapshot") else None
    return {"unique_id": f"{kind}.shop.{name}", "status": status, "relation_name": relation, **others}


def results(*nodes, typed=None, **args):
    args = {"which": "build", "select": [], "exclude": [], "empty": False, **args}
    return {
        "metadata": {"invocation_id": "i-1", "generated_at": "2026-03-02T03:00:00Z"},
        "results": list(nodes),
        "elapsed_time": 60.0,
        "args": {**args, "invocation_command": typed or f"dbt {args['which']}"},
    }


def large_project(models=5000, failing=(), sql=""):
    return results(
        *(
            node(f"model.fct_orders_by_region_{n}", "error" if n in failing else "success", compiled_code=sql)
            for n in range(models)
        )
    )
