"""Validates part of a plan with a pydantic model, and puts each error on its line in plain words."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, JsonValue, ValidationError

from orchestrator.planning.document import Node
from orchestrator.planning.problems import Findings, KeyPath, did_you_mean

M = TypeVar("M", bound=BaseModel)

_MAY_BE_BLANK = ("description", "tags", "owners", "holidays")  # A blank elsewhere may be a lost rule.
_RANGE = re.compile(r"\d(\.\.|[^\d.]{1,12})\d|auto")  # As in 2-8, 2..8, 2 to 8 or [2, 8].
_WORDS = {
    "missing": "is missing",
    "string_type": "takes text; put a value that starts with [ or { in quotes",
    "model_type": "takes keys with values; put a name that starts with [ in quotes",
    "dict_type": "takes keys with values",
    "model_attributes_type": "takes keys with values",
    "union_tag_not_found": "needs a `type`",
    "tuple_type": "takes a list",
    "int_parsing": "takes a whole number",
    "int_type": "takes a whole number",
    "float_parsing": "takes a number",
    "bool_parsing": "takes true or false",
    "bool_type": "takes true or false",
    "date_from_datetime_parsing": "takes a date such as 2026-12-25",
}


def values_for(model: type[BaseModel], entries: Mapping[str, Node]) -> dict[str, Any]:
    """Scalars are text, as written, except where the model takes any type and so cannot convert them."""
    untyped = _untyped_keys(model)
    return {
        key: node.data(untyped, typed=key in untyped)
        for key, node in entries.items()
        if node.value is not None or key not in _MAY_BE_BLANK
    }


def validate(
    model: type[M],
    values: Mapping[str, Any],
    node: Node,
    path: KeyPath,
    findings: Findings,
    also: Iterable[str] = (),
    context: Mapping[str, Any] | None = None,
) -> M | None:
    """None, with the problems recorded, if the values do not fit. `also` names the keys beside them."""
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        details = error.errors(include_url=False)
    told: set[KeyPath] = set()
    for detail in details:
        where = _written_path(node, detail["loc"], missing=detail["type"] == "missing")
        # Pydantic counts only the valid items of a list, so one bad item also makes it "too short".
        if detail["type"] == "too_short" and detail["input"]:
            continue
        if where not in told:  # Each member of a union fails on the same value.
            findings.error(node.find(where).line, (*path, *where), _in_words(detail, model, also))
        told.add(where)
    return None


def _written_path(node: Node, location: KeyPath, *, missing: bool) -> KeyPath:
    """The location without the steps that pydantic adds, such as the member of a union."""
    steps: list[str | int] = []
    for step in location:
        if (child := node.find((step,))) is not node:
            steps.append(step)
            node = child
    return (*steps, location[-1]) if missing else tuple(steps)


def _in_words(detail: Any, model: type[BaseModel], also: Iterable[str]) -> str:
    kind, value = detail["type"], detail["input"]
    if kind == "extra_forbidden":
        if value is None and ":" in str(detail["loc"][-1]):
            return "unknown key; put a space after the colon"
        if len(detail["loc"]) > 1:
            return "unknown key" + did_you_mean(str(detail["loc"][-1]), (name for name, _ in _fields(model)))
        return "unknown key" + did_you_mean(detail["loc"][0], [*model.model_fields, *also])
    if value is None:
        return "needs a value"
    if kind == "value_error":
        return str(detail["ctx"]["error"])[:500]
    if kind == "union_tag_invalid":
        return f"takes as its `type` one of {detail['ctx']['expected_tags']}"
    words = _WORDS.get(kind) or str(detail["msg"]).removeprefix("Input ").removeprefix("String ")
    # Only these show the value: a key that wants a setting's name may have been given the secret itself.
    shown = kind.endswith("_parsing") or kind == "literal_error"
    words = f"{words}, not {str(value)[:80]!r}" if shown else words
    if detail["loc"][-2:] == ("limit", "fixed") and _RANGE.search(str(value)):
        return f"{words}; write a range as {{min: 2, max: 8}}, with no quotes"
    return words


@cache
def _untyped_keys(model: type[BaseModel]) -> frozenset[str]:
    return frozenset(
        name
        for name, types in _fields(model)
        if types & {Any, object, JsonValue} or (str in types and types & {int, float, bool})
    )


@cache
def _fields(model: type[BaseModel]) -> list[tuple[str, set[Any]]]:
    """Each key of the model and of those inside it, with the types that it may hold."""
    models, fields = [model], []
    for current in models:
        current.model_rebuild()
        for name, field in current.model_fields.items():
            types = set(_leaf_types(field.annotation))
            fields.append((field.alias or name, types))
            models += [
                t for t in types if isinstance(t, type) and issubclass(t, BaseModel) and t not in models
            ]
    return fields


def _leaf_types(annotation: Any) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        yield str if all(isinstance(choice, str) for choice in arguments) else Any
    elif origin is Annotated:
        yield from _leaf_types(arguments[0])
    elif arguments:
        for argument in arguments:
            yield from _leaf_types(argument)
    else:
        yield annotation
