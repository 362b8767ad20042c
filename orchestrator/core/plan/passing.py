"""Which parameters a target keeps of those that its inputs pass on."""

import re
from collections.abc import Container, Mapping

from orchestrator.core.plan.types import Scalar, Target

PLACEHOLDER = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")
# Up to this many characters all are kept, so that a target which enters the plan later finds its own.
ALL_KEPT_UP_TO = 16_000


def length_of(parameters: Mapping[str, Scalar]) -> int:
    return sum(len(name) + len(str(value)) for name, value in parameters.items())


def names_used(target: Target) -> set[str]:
    return {name for value in target.parameters.values() for name in PLACEHOLDER.findall(str(value))}


def kept(parameters: dict[str, Scalar], used: Container[str]) -> dict[str, Scalar]:
    """Every parameter that is used, and the shortest of the others while there is room."""
    if length_of(parameters) <= ALL_KEPT_UP_TO:
        return parameters
    found, room = {}, ALL_KEPT_UP_TO
    for length, name in sorted((length_of({name: value}), name) for name, value in parameters.items()):
        room -= 0 if name in used else length
        if name in used or room >= 0:
            found[name] = parameters[name]
    return found
