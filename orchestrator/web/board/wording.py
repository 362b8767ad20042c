"""Puts the plan's problems in the words of the form, each beside its field."""

import re
from collections import defaultdict

from orchestrator.core.plan.names import key_of
from orchestrator.planning.editing import Section
from orchestrator.planning.problems import PlanError, PlanProblem
from orchestrator.web.board.fields import FIELDS, OTHER, FieldErrors, Typed, field_for

_PHRASES = {
    "`workspace` and one of `id` and `name`, or else a `url`": "a Workspace, and its own id or name",
    "give either `url`, or `workspace` with `id` or `name`": "give either its address, or its id or name",
    "`url` is not": "this is not",
    "`manual: true`": '"Only on request"',
    "is not in `pools`": "is not one of the plan's pools",
    "is not in `targets`": "is not one of the plan's targets",
    "; put a value that starts with [ or { in quotes": "",
}


def by_field(error: PlanError, section: Section, name: str, typed: Typed) -> FieldErrors:
    errors: dict[str, list[str]] = defaultdict(list)
    for problem in error.problems:
        path, message = problem.path, problem.message
        if len(path) < 2 or key_of(str(path[1])) != key_of(name):
            errors[""].append(with_place(problem))
        elif path[0] != section:
            errors[""].append(f"{name} is the name of a {str(path[0])[:-1]} already; choose another")
        elif len(path) > 2:
            field = field_for(section, path[2])
            told = "fill this in" if message == "is missing" else _reworded(message, section)
            errors[field].append(f"{path[2]}: {message}" if field == OTHER else told)
        else:
            # A rule about several keys belongs to the first one that it names in backquotes.
            field = field_for(section, message.partition("`")[2].partition("`")[0].partition(":")[0])
            if "`url`" in message and (field != "workspace" or typed["workspace"]):
                field = "id"
            told = _reworded(f"{name} {message}" if message.startswith("is ") else message, section)
            errors["" if field == OTHER else field].append(told)
    return FieldErrors(errors)


def with_place(problem: PlanProblem) -> str:
    """Names the entry and its field, where the problem has them, in place of a line of the text."""
    path = problem.path
    for section in FIELDS:
        if len(path) > 1 and path[0] == section:
            place = [f'{section[:-1].capitalize()} "{path[1]}"']
            place += [_labels(section).get(str(key), str(key)) for key in path[2:3]]
            return f"{', '.join(place)}: {_reworded(problem.message, section)}"
    return problem.describe("The plan's text")


def _labels(section: Section) -> dict[str, str]:
    return {field.key: field.label for field in FIELDS[section]}


def _reworded(message: str, section: Section) -> str:
    for phrase, words in _PHRASES.items():
        message = message.replace(phrase, words)
    for key, label in _labels(section).items():
        message = message.replace(f"`{key}`", label)
    return re.sub(r" \(line \d+\)", "", message)
