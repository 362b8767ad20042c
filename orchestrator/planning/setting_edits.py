"""Edits one value of a plan's text by its path, such as an alert channel, and keeps the other lines."""

from typing import Any

from orchestrator.errors import UserError
from orchestrator.planning.document import Node
from orchestrator.planning.editing import append_lines, parse_as_written, put_key, with_variables
from orchestrator.planning.problems import KeyPath, PlanError
from orchestrator.planning.writing import spell, spell_key, variables_in


def value_at(text: str, path: KeyPath) -> Any:
    """The value as it is written, or None."""
    node = _node_at(parse_as_written(text), path)
    return node.data(typed=True) if node else None


def set_value(text: str, path: KeyPath, value: Any) -> str:
    """None takes the value out. An index past the end of a list adds an item."""
    value = with_variables(value, variables_in(text))
    wanted = _with(value_at(text, ()), path, value)
    try:
        edited = _set(text, path, value)
        if _pruned(value_at(edited, ())) == _pruned(wanted):
            return edited
    except PlanError:
        pass
    raise UserError("this part of the plan is written in a way that a form cannot change; edit its text")


def _node_at(node: Node, path: KeyPath) -> Node | None:
    if not path:
        return node
    if isinstance(path[0], int):
        items = node.value if isinstance(node.value, list) else [node] if node.entries else []
        child = items[path[0]] if path[0] < len(items) else None
    else:
        child = node.entries.get(path[0])
    return _node_at(child, path[1:]) if child else None


def _with(data: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    step = path[0]
    if isinstance(step, str):
        data = data or {}
        merged = data | {step: _with(data.get(step), path[1:], value)}
        return {key: one for key, one in merged.items() if one is not None}
    items = data if isinstance(data, list) else [data] if data else []
    item = _with(items[step] if step < len(items) else None, path[1:], value)
    return [*items[:step], *([] if item is None else [item]), *items[step + 1 :]]


def _pruned(data: Any) -> Any:
    """The data without its empty parts, which mean the same as absent ones."""
    if not isinstance(data, dict):
        return data or None
    return {key: kept for key, one in data.items() if (kept := _pruned(one)) is not None} or None


def _set(text: str, path: KeyPath, value: Any) -> str:
    root = parse_as_written(text)
    node, parent, step = _node_at(root, path), _node_at(root, path[:-1]), path[-1]
    old = node.data(typed=True) if node else None
    if old == value:
        return text
    if isinstance(old, dict) and isinstance(value, dict):
        if isinstance(step, int) and node and node.plain and next(iter(old)) not in value:
            # The first key shares its line with the item's dash, so that line cannot go.
            return text[: node.start] + spell(value) + text[node.end :]
        for key in value | old:
            text = _set(text, (*path, key), value.get(key))
        return text
    if node and node.plain and isinstance(old, list) and isinstance(value, list):
        # Item by item, so that the comment beside a date stays with it.
        items = [*old, *(one for one in value if one not in old)]
        for index in range(len(old), len(items)):
            text = _set(text, (*path, index), items[index])
        for index in reversed(range(len(old))):
            text = text if old[index] in value else _set(text, (*path, index), None)
        if value_at(text, path) == value:
            return text
        return _replace(text, path, value)
    if not root.entries:
        lines = _block(_with(None, path, value))
        return "\n".join([text[: root.start] + text[root.end :].rstrip(), *lines, ""]).lstrip("\n")
    if parent and parent.plain and not parent.alias:
        if isinstance(step, int) and isinstance(parent.value, list):
            if value is not None or len(parent.value) > 1:
                return _set_item(text, parent.value, node, value)
        elif isinstance(step, str) and parent.entries and node is None:
            return append_lines(text, parent, _block({step: value}))
    if parent and isinstance(step, str) and parent.entries and (value is not None or len(parent.entries) > 1):
        return put_key(text, parent, step, value)
    if parent is root:
        return put_key(text, root, str(step), value)
    whole = _with(parent.data(typed=True) if parent else None, (step,), value)
    return (
        _set(text, path[:-1], whole or None) if not parent or not whole else _replace(text, path[:-1], whole)
    )


def _replace(text: str, path: KeyPath, value: Any) -> str:
    parent = _node_at(parse_as_written(text), path[:-1])
    return put_key(text, parent, str(path[-1]), value) if parent else text


def _set_item(text: str, items: list[Node], item: Node | None, value: Any) -> str:
    """Add an item to a list that is written with dashes, or take one out."""
    dash = text.rfind("-", 0, (item or items[0]).start)
    start = text.rfind("\n", 0, dash) + 1
    end = (text + "\n").index("\n", (item or items[-1]).end)
    if item:
        return text[:start] + text[end + 1 :]
    return f"{text[:end]}\n{text[start:dash]}- {spell(value)}{text[end:]}"


def _block(values: dict[str, Any]) -> list[str]:
    """Mappings of collections take a line for each key, as people write them."""
    lines = []
    for key, value in values.items():
        if isinstance(value, list) and any(isinstance(one, dict) for one in value):
            lines += [f"{spell_key(key)}:", *(f"  - {spell(one)}" for one in value)]
        elif isinstance(value, dict) and all(isinstance(one, dict | list) for one in value.values()):
            lines += [f"{spell_key(key)}:", *(f"  {line}" for line in _block(value))]
        else:
            lines.append(f"{spell_key(key)}: {spell(value)}")
    return lines
