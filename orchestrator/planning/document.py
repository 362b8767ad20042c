"""YAML as a tree of text that remembers its places.

PyYAML's own tree is not used: it reads 23:00 as 1380 and `no` as false, lets a repeated key win in
silence, and recurses in C without a limit on nesting or aliases.
"""

import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from orchestrator.parsing.files import MEGABYTE
from orchestrator.planning.problems import Findings, KeyPath

PLAN_SIZE_MAX = 8 * MEGABYTE
EXPANDED_SIZE_MAX = 16 * MEGABYTE
NESTING_MAX = 32
NODE_SIZE = 16  # What a value counts for beside its text, so that many tiny ones reach the limit too.

_TOO_DEEP = f"nested deeper than the limit of {NESTING_MAX} levels"
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_ENDS = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_ODD_INDENT = re.compile(r"^ *[\xa0\u3000]", re.MULTILINE)
_QUOTED = re.compile(r"\"[^\"]*\"|'[^']*'")
_HINTS = (
    (r"\t", "YAML takes spaces here, not tabs"),
    (r"\xa0", "the line holds a no-break space; retype its spaces"),
    (r"^```", "take out the code fence"),
    (r"\$\{|\{\{", "put a value that holds ${...} or {{...}} in quotes"),
    (r"\[[^\[\]]*\] *\w", 'put a name with brackets in quotes, as in "[DWH] Final"'),
    (r"(^|[:-] +)\*[ /]", 'put a cron expression in quotes, as in "*/15 * * * *"'),
    (r": [^{\[]*: ", 'put a value that holds ": " in quotes'),
)


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    line: int  # Of its key, when it has one.
    start: int = 0
    end: int = 0
    key_start: int = 0
    plain: bool = False  # A scalar without quotes, or a collection without brackets.
    anchor: str | None = None
    alias: bool = False  # `start` and `end` are those of the alias; its children lie at the anchor.
    merged: bool = False  # It came into its mapping through `<<`.
    size: int = NODE_SIZE
    height: int = 0

    @property
    def entries(self) -> "dict[str, Node]":
        return self.value if isinstance(self.value, dict) else {}

    def data(self, typed_below: Container[str] = (), *, typed: bool = False) -> Any:
        """Plain values. Scalars stay text, for pydantic to convert, except below the given keys."""
        value = self.value
        if isinstance(value, dict):
            return {k: v.data(typed_below, typed=typed or k in typed_below) for k, v in value.items()}
        if isinstance(value, list):
            return [item.data(typed_below, typed=typed) for item in value]
        return typed_scalar(value) if typed and self.plain and value else value

    def find(self, path: KeyPath) -> "Node":
        """The deepest node on the way to `path`."""
        node = self
        for key in path:
            if isinstance(node.value, list) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
            elif isinstance(key, str):
                node = node.entries.get(key, node)
        return node


def typed_scalar(text: str) -> str | int | float | bool:
    if match := _NUMBER.fullmatch(text):
        return float(text) if match[1] else int(text)
    return _BOOLEANS.get(text, text)


def parse(text: str, findings: Findings, on_value: Callable[[Node], None] | None = None) -> Node:
    """`on_value` sees each scalar value once, before any alias copies it."""
    if len(text) > PLAN_SIZE_MAX:
        raise findings.too_large(1, f"the plan is larger than the limit of {PLAN_SIZE_MAX // MEGABYTE} MB")
    if odd := _ODD_INDENT.search(text) or yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, odd.end() - 1) + 1
        raise findings.fatal(
            line, f"the invisible character {odd[0][-1]!r} cannot stand here; retype the line"
        )
    try:
        return _Composer(text, findings, on_value).document()
    except yaml.MarkedYAMLError as error:
        line, problem = _syntax_problem(text, error)
        if "nesting depth" in str(error.problem):  # libyaml reads ahead of us, and has a limit of its own.
            raise findings.too_large(line, _TOO_DEEP) from None
        raise findings.fatal(line, problem) from None


def check_expanded_size(size: int, line: int, findings: Findings) -> None:
    if size > EXPANDED_SIZE_MAX:
        limit = f"the limit of {EXPANDED_SIZE_MAX // MEGABYTE} MB"
        hint = "; `defaults` and `holidays` count once for each entry that takes them"
        raise findings.too_large(line, f"with aliases and `for_each` expanded, the plan passes {limit}{hint}")


class _Composer:
    def __init__(self, text: str, findings: Findings, on_value: Callable[[Node], None] | None) -> None:
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text, Loader=_PARSER)
        self._findings = findings
        self._on_value = on_value
        self._anchors: dict[str, Node] = {}
        self._size = 0

    def document(self) -> Node:
        root = None
        for event in self._events:
            if type(event) is yaml.DocumentStartEvent:
                node = self._node(next(self._events), 0)
                if root and node.value is not None:
                    raise self._findings.fatal(node.line, "a second YAML document starts here; a plan is one")
                root = root or node
        return root or Node(None, 1)

    def _node(self, event: Any, depth: int) -> Node:
        kind, line, size_before = type(event), event.start_mark.line + 1, self._size
        node = Node(None, line, event.start_mark.index, event.end_mark.index, anchor=event.anchor)
        if kind is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise self._findings.fatal(line, f"no anchor &{event.anchor} ends above this alias")
            origin = self._anchors[event.anchor]
            node = replace(origin, line=line, start=node.start, end=node.end, anchor=None, alias=True)
        elif event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._findings.fatal(
                line, "a plan takes no YAML tags; put a value that starts with ! in quotes"
            )
        if depth + node.height > NESTING_MAX:
            raise self._findings.too_large(line, _TOO_DEEP)
        if kind is yaml.ScalarEvent:
            self._scalar(event, node)
        self._size += node.size
        check_expanded_size(self._size, line, self._findings)
        if kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            self._collection(event, node, depth)
            node.size = self._size - size_before
        if node.anchor:
            self._anchors[node.anchor] = node
        return node

    def _scalar(self, event: Any, node: Node) -> None:
        node.plain = not event.style and not event.tag
        if event.style in ("|", ">"):
            node.end = node.start + len(self._text[node.start : node.end].rstrip())
        if node.plain and event.value in _NULLS:
            return
        node.value = self._text_of(event)
        if self._on_value:
            self._on_value(node)
        node.size += len(node.value or "")

    def _text_of(self, event: Any) -> str:
        text: str = event.value
        if not event.style and text and text[0] in "\u201c\u2018\u201e" and text[-1] in "\u201d\u2019\u201c":
            self._findings.error(event.start_mark.line + 1, (), f"{text} has curly quotes; use straight ones")
        return text

    def _collection(self, start: Any, node: Node, depth: int) -> None:
        node.plain = not start.flow_style
        node.value = {} if type(start) is yaml.MappingStartEvent else []
        bases: list[Node] = []
        while type(event := next(self._events)) not in _ENDS:
            if isinstance(node.value, list):
                child = self._node(event, depth + 1)
                node.value.append(child)
            else:
                child = self._pair(event, node.value, bases, depth)
            node.end, node.height = child.end, max(node.height, child.height + 1)
        if not node.plain:
            node.end = event.end_mark.index
        for base in bases:
            if not isinstance(base.value, dict):
                self._findings.error(base.line, (), "`<<` takes a mapping or a list of mappings")
            for key, child in base.entries.items():
                node.entries.setdefault(key, replace(child, merged=True))

    def _pair(self, event: Any, entries: dict[str, Node], bases: list[Node], depth: int) -> Node:
        line, key_start = event.start_mark.line + 1, event.start_mark.index
        if type(event) is not yaml.ScalarEvent:
            raise self._findings.fatal(line, "put a name or value that starts with [, { or * in quotes")
        key = self._text_of(event)
        self._size += len(key)
        child = self._node(next(self._events), depth + 1)
        child.line, child.key_start = line, key_start
        if key == "<<" and not event.style:
            bases += child.value if isinstance(child.value, list) else [child]
        elif key in entries:
            self._findings.error(line, (key,), f"repeats the key on line {entries[key].line}")
        else:
            entries[key] = child
        return child


def _syntax_problem(text: str, error: yaml.MarkedYAMLError) -> tuple[int, str]:
    lines = text.split("\n")
    marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark]
    for number in marks:
        unquoted = _QUOTED.sub('""', lines[number]).partition(" #")[0]
        for pattern, hint in _HINTS:
            if re.search(pattern, unquoted):
                return number + 1, f"not valid YAML: {hint}"
    begun = f" ({error.context} that starts on line {marks[-1] + 1})" if len(set(marks)) > 1 else ""
    return marks[0] + 1, f"not valid YAML: {error.problem}{begun}; check the indentation, quotes and brackets"
