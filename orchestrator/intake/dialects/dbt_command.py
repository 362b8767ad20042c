"""What a dbt command selects, read from its command line or from the `args` in run_results.json."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from orchestrator.core.history import digest
from orchestrator.parsing.dbt import LOADING_COMMANDS

_COMMANDS = (*LOADING_COMMANDS, "retry", "test", "compile", "ls", "list", "show", "clone", "run-operation")

# The options that narrow a run: the key in `args`, then its spellings on the command line.
_NARROWING = {
    "select": ("--select", "-s", "--models", "--model", "-m"),
    "exclude": ("--exclude",),
    "selector": ("--selector",),
    "resource_types": ("--resource-type", "--resource-types"),
    "exclude_resource_types": ("--exclude-resource-type", "--exclude-resource-types"),
    "event_time_start": ("--event-time-start",),
    "event_time_end": ("--event-time-end",),
}
_OPTIONS = {
    **_NARROWING,
    "state": ("--state",),
    "project_dir": ("--project-dir",),
    "target_path": ("--target-path",),
    "log_path": ("--log-path",),
    "sample": ("--sample",),
}
_KEYS = {spelling: key for key, spellings in _OPTIONS.items() for spelling in spellings}
_FROM_ENVIRONMENT = (
    "resource_types",
    "exclude_resource_types",
    "state",
    "project_dir",
    "target_path",
    "log_path",
    "sample",
)
_OLD_KEYS = {"select": "models", "selector": "selector_name"}
_TAKES_A_NAME = re.compile(r"--.*-(path|dir)|--target|-t|--profile|--state")


def subcommand(words: Sequence[str]) -> str | None:
    """The command, such as `build`, in a command line that begins with dbt. Options may come before it."""
    if len(words) > 1 and not words[1].startswith("-"):
        return words[1]
    named = (word for before, word in pairwise(words) if not _TAKES_A_NAME.fullmatch(before))
    return next((word for word in named if word in _COMMANDS), None)


def options_of(words: Sequence[str], env: Mapping[str, str]) -> dict[str, list[str]]:
    """The options that say what dbt selects and where it writes, under their keys in `args`."""
    found: dict[str, list[str]] = {}
    key: str | None = None
    for word in words:
        if word.startswith("-"):
            spelling, _, value = word.partition("=")
            key = _KEYS.get(spelling)
        else:
            value = word
        if key and value:
            found.setdefault(key, []).append(value)
            if key not in ("select", "exclude", "resource_types", "exclude_resource_types"):
                key = None  # The other options take one value.
    inherited = {key: [given] for key in _FROM_ENVIRONMENT if (given := _setting(env, key))}
    return inherited | found


def _setting(env: Mapping[str, str], key: str) -> str:
    return env.get(f"DBT_ENGINE_{key.upper()}") or env.get(f"DBT_{key.upper()}", "")


def is_trial(words: Sequence[str], env: Mapping[str, str]) -> bool:
    """Whether dbt is told to build empty tables, or a sample."""
    is_empty = _setting(env, "empty").strip().lower() not in ("", "0", "false", "f", "no", "n", "off")
    return is_empty or "--empty" in words or "sample" in options_of(words, env)


def selection_of(command: str, args: Mapping[str, Any]) -> str:
    """Empty for a build of the whole project. Otherwise a digest that is equal for runs that select alike."""
    chosen = {key: _terms(args.get(key) or args.get(_OLD_KEYS.get(key, key))) for key in _NARROWING}
    if command == "build" and not any(chosen.values()):
        return ""
    # Only a selector compares with a state. Elsewhere --state serves --defer, which selects nothing.
    compares = chosen["selector"] or any(
        re.search("state:|result:|source_status:", term) for term in chosen["select"] + chosen["exclude"]
    )
    state = [term.removeprefix("./").rstrip("/") for term in _terms(args.get("state"))] if compares else []
    return digest(json.dumps([command, chosen, state]))


def _terms(value: object) -> list[str]:
    """`-s "a b"`, `-s b a` and `-s a -s b` select alike."""
    values = value if isinstance(value, list) else [value]
    return sorted({term for item in values if item for term in str(item).split()})
