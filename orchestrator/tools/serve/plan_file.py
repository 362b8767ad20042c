"""What becomes of the plan file when the server starts."""

from orchestrator.engine.plans import Plans
from orchestrator.engine.store.rows import Revision
from orchestrator.errors import ConflictError
from orchestrator.planning.loader import LoadedPlan

BY = "refreshctl serve"


def store_plan_file(plans: Plans, loaded: LoadedPlan) -> str:
    """Store the file if it is news, and say what happened. A restart must not undo the edits since."""
    while True:
        try:
            return _store(plans, loaded)
        except ConflictError:
            continue  # Another process is starting too, most likely with this very file.


def _store(plans: Plans, loaded: LoadedPlan) -> str:
    since = _since_last_start(plans)
    latest = since[0] if since else None
    known = next((revision for revision in since if plans.text(revision) == loaded.text), None)
    if latest and known and known is not latest:
        return (
            f"The plan is at revision {latest.revision}, by {latest.by}. The file is still revision "
            f"{known.revision}, so it was left aside; `refreshctl plan export` prints the stored plan."
        )
    stored = plans.apply(
        loaded.plan, loaded.text, by=BY, base=latest.revision if latest else 0, template=loaded.template
    )
    said = f"The plan is at revision {stored.revision}."
    if latest and not known and latest.by != BY:
        said += (
            f" The changed file replaced revision {latest.revision}, by {latest.by}; "
            f"`refreshctl plan rollback {latest.revision}` brings that back."
        )
    return said


def _since_last_start(plans: Plans) -> list[Revision]:
    """Newest first, back to the last that a server stored from its file."""
    revisions = plans.revisions()
    last = next((place for place, revision in enumerate(revisions) if revision.by == BY), len(revisions))
    return revisions[: last + 1]
