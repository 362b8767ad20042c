"""Saves one entry on top of whatever the plan has become, so that two people lose nothing."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from orchestrator.core.formatting import listing
from orchestrator.core.plan.names import checked_name, key_of
from orchestrator.engine import plan_changes
from orchestrator.engine.plans import Plans
from orchestrator.engine.store.rows import Revision
from orchestrator.errors import ConflictError, UserError
from orchestrator.planning import editing
from orchestrator.planning.editing import Section
from orchestrator.planning.problems import PlanError
from orchestrator.web.board.fields import OTHER, FieldErrors, Typed, as_typed, changed_keys, field_for

SOURCE = "board"
_TRIES = 5


@dataclass
class EntryChangedError(Exception):
    """Someone else has changed the entry since the form was opened."""

    revision: Revision
    merged: Typed  # What was typed, and their values in the fields that were not touched.
    theirs: Typed  # The fields that they changed.
    removed: bool


class Editor:
    def __init__(self, plans: Plans, by: str) -> None:
        self._plans, self._by = plans, by

    def save(self, section: Section, name: str, typed: Typed, *, base: int, new: bool) -> None:
        """`base` is the revision that the form was filled from."""
        seen = None if new else self._values_at(base, section, name)

        def edit(text: str, latest: Revision | None) -> str:
            values = editing.entry_values(text, section, name)
            if new:
                _check_new(name, values)
            elif values != seen and latest:
                raise _conflict(section, seen or {}, values, typed, latest)
            return editing.set_entry(text, section, name, changed_keys(section, values or {}, typed))

        try:
            self._apply(edit, f"{'Added' if new else 'Edited'} {section[:-1]} {name}")
        except PlanError as error:
            raise _by_field(error, section, name) from None

    def remove(self, section: Section, name: str) -> None:
        note = f"Removed {section[:-1]} {name}"
        try:
            self._apply(lambda text, _: editing.remove_entry(text, section, name), note)
        except PlanError as error:
            paths = [problem.path for problem in error.problems]
            if not all(path[2:3] == ("after",) for path in paths):
                raise
            waiting = listing(list(dict.fromkeys(str(path[1]) for path in paths)))
            raise UserError(
                f"{name!r} was not removed. First take it out of the inputs of {waiting}."
            ) from None

    def restore(self, section: Section, name: str) -> None:
        note = f"Restored {section[:-1]} {name}"
        self._apply(lambda text, _: editing.restore_entry(text, section, name), note)

    def _apply(self, edit: Callable[[str, Revision | None], str], note: str) -> None:
        for left in reversed(range(_TRIES)):
            latest, _ = self._plans.current()
            text, base = edit(self._plans.template(latest).text, latest), latest.revision if latest else 0
            try:
                plan_changes.save(self._plans, text, by=self._by, base=base, source=SOURCE, note=note)
                return
            except ConflictError:
                if not left:
                    raise ConflictError("the plan keeps changing just now; save again") from None

    def _values_at(self, number: int, section: Section, name: str) -> dict[str, Any] | None:
        text = self._plans.template(self._plans.revision(number)).text if number else ""
        return editing.entry_values(text, section, name)

    def author(self, section: Section, name: str, latest: Revision) -> Revision:
        """The revision that made the entry what it is, looking no further back than a few."""
        values, number = self._values_at(latest.revision, section, name), latest.revision
        while number > max(1, latest.revision - 10) and self._values_at(number - 1, section, name) == values:
            number -= 1
        return self._plans.revision(number)


def _conflict(
    section: Section, seen: dict[str, Any], values: dict[str, Any] | None, typed: Typed, latest: Revision
) -> EntryChangedError:
    before = as_typed(section, seen)
    now = before if values is None else as_typed(section, values)
    return EntryChangedError(
        latest,
        merged={key: now[key] if text == before[key] else text for key, text in typed.items()},
        theirs={key: text for key, text in now.items() if text != before[key]},
        removed=values is None or bool(values.get("removed")),
    )


def _check_new(name: str, values: dict[str, Any] | None) -> None:
    try:
        checked_name(name)
    except ValueError as error:
        raise FieldErrors({"name": [str(error)]}) from None
    if values is not None:
        problem = "was removed; restore it, or choose another name" if values.get("removed") else "is taken"
        raise FieldErrors({"name": [f"this name {problem}"]})


def _by_field(error: PlanError, section: Section, name: str) -> FieldErrors:
    errors: dict[str, list[str]] = defaultdict(list)
    for problem in error.problems:
        path, message = problem.path, problem.message
        if len(path) < 2 or path[0] != section or key_of(str(path[1])) != key_of(name):
            errors[""].append(problem.describe("the plan"))
        elif len(path) > 2:
            field = field_for(section, path[2])
            errors[field].append(f"{path[2]}: {message}" if field == OTHER else message)
        else:
            # A rule about several keys names the first of them in backquotes.
            named = field_for(section, message.partition("`")[2].partition("`")[0].partition(":")[0])
            told = f"{name} {message}" if message.startswith("is ") else message
            errors["" if named == OTHER else named].append(told)
    return FieldErrors(errors)
