"""A plan as a Mermaid flowchart."""

from orchestrator.core.plan.names import key_of
from orchestrator.core.plan.notation import spell_duration, spell_time
from orchestrator.core.plan.types import Input, Plan


def mermaid(plan: Plan) -> str:
    """Jobs are rounded, targets square. Nodes have made-up ids, so a name is only ever a label."""
    ids = {key_of(name): f"t{number}" for number, name in enumerate(plan.targets, 1)}
    nodes = [f"{ids[key_of(name)]}[{_label(name)}]" for name in plan.targets]
    edges = []

    def node(name: str) -> str:
        if key_of(name) not in ids:
            ids[key_of(name)] = f"j{len(ids) - len(plan.targets) + 1}"
            nodes.append(f"{ids[key_of(name)]}([{_label(name)}])")
        return ids[key_of(name)]

    for name in plan.jobs:
        node(name)
    for name, target in plan.targets.items():
        for number, group in enumerate(target.after, 1):
            end = node(name)
            if group.any_of:
                end = f"{end}any{number}"
                nodes.append(f'{end}{{"any of"}}')
                edges.append(f"{end} --> {node(name)}")
            edges += [f"{node(one.name)} {_arrow(one)} {end}" for one in group.members if one.name]
    return "\n  ".join(["flowchart LR", *nodes, *edges]) + "\n"


def _arrow(one: Input) -> str:
    words = [] if one.when == "success" else [f"on {one.when}"]
    if one.max_age:
        words.append(f"within {spell_duration(one.max_age)}")
    if one.optional is not None:
        words.append(f"optional after {spell_time(one.optional)}")
    arrow = "-->" if one.optional is None else "-.->"
    return f'{arrow}|"{", ".join(words)}"|' if words else arrow


def _label(name: str) -> str:
    """Mermaid reads HTML, Markdown and its own directives inside quotes, but not in character codes."""
    return '"' + "".join(c if c.isalnum() or c in " []()-.," else f"#{ord(c)};" for c in name) + '"'
