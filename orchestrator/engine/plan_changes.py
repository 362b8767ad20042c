"""Save a plan's text or roll back, and say what that changes. Apart from `plans`, as it loads YAML."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from orchestrator.core.plan.types import Plan
from orchestrator.engine.plans import Plans
from orchestrator.planning.diff import describe_changes
from orchestrator.planning.loader import load_plan


@dataclass(frozen=True)
class Applied:
    revision: int  # After a dry run, the one that is still stored; 0 for none.
    changes: list[str]
    would_start: list[str]
    warnings: tuple[str, ...] = ()


def preview(plans: Plans, plan: Plan) -> Applied:
    current, old = plans.current()
    changes = describe_changes(old if current else None, plan)
    return Applied(current.revision if current else 0, changes, plans.would_start(plan))


def save(
    plans: Plans,
    text: str,
    *,
    by: str,
    base: int | None,
    note: str,
    source: str = "file",
    force: bool = False,
    dry_run: bool = False,
    variables: Mapping[str, str] | None = None,
) -> Applied:
    """`base` is the revision that the text was made from. With None, the text's first line may say.

    Without `variables`, `${NAME}` takes the value that the stored plan was given.
    """
    if variables is None:
        variables = plans.template(plans.current()[0]).variables
    # Never the server's environment: that would copy its settings into a text that viewers can read.
    loaded = load_plan(text, env=variables)
    stated = loaded.revision if base is None else base
    base = None if force else _last_file(plans) if stated is None else stated
    effects = replace(preview(plans, loaded.plan), warnings=loaded.warnings)
    if dry_run:
        plans.check(loaded.plan, loaded.text, base=base, template=loaded.template)
        return effects
    stored = plans.apply(
        loaded.plan, loaded.text, by=by, base=base, source=source, note=note, template=loaded.template
    )
    return replace(effects, revision=stored.revision)


def rollback(plans: Plans, number: int, *, by: str, base: int | None) -> Applied:
    effects = preview(plans, plans.plan(plans.revision(number)))
    return replace(effects, revision=plans.rollback(number, by=by, base=base).revision)


def _last_file(plans: Plans) -> int:
    """A file that states no revision follows the last file, and has seen nothing done on the board since."""
    return next((old.revision for old in plans.revisions() if old.source == "file"), 0)
