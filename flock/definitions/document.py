"""YAML as plain data that remembers its lines. It has no tags, and refuses what YAML's versions read differently."""

from __future__ import annotations

import math
import re
from typing import Any

import yaml
from yaml.reader import ReaderError

from flock.errors import WiringError, shorten

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 50
MAX_VALUES = 100_000
NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?\Z")
_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
_LONGEST_NUMBER = 100
_HASH_WORD = re.compile(r" #[^\s#\0]+")
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep, or an alias contains itself."
_TOO_MANY = f"with its aliases written out, a file may have {MAX_VALUES:,} values and {MAX_BYTES:,} characters."
_QUOTE = "Put text in quotes if it holds `: ` or starts with a symbol, and check the indentation."


class _Fault(Exception):
    def __init__(self, mark: Any, cause: str) -> None:
        super().__init__(cause)
        self.line: int = mark.line + 1


class _Composer(yaml.SafeLoader):
    """Only ever composes nodes, so no constructor runs."""

    depth = count = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None):
            advice = "Put text that starts with ! in quotes, and name a Python object as {part: NAME}."
            raise _Fault(event.start_mark, f"YAML tags such as {shorten(event.tag, 80)!r} are not read. {advice}")
        self.depth += 1
        self.count += 1
        if self.depth > MAX_DEPTH or self.count > MAX_VALUES:
            raise _Fault(event.start_mark, _TOO_DEEP if self.depth > MAX_DEPTH else _TOO_MANY)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class Document:
    def __init__(self, content: bytes, source: str) -> None:
        self._source = source
        self._nodes: dict[int, tuple[Any, yaml.Node, dict[Any, yaml.Node]]] = {}
        """By the id of a list or a dict: itself, so that the id stays its own, its node, and those of its keys."""
        self._values = self._characters = 0
        if len(content) > MAX_BYTES:
            raise WiringError(f"{source} is larger than {MAX_BYTES // 2**20} MiB, the most that a definition may be.")
        try:
            root = yaml.compose(content, _Composer)
            self.data: Any = root and self._value(root, 1)
        except _Fault as fault:
            raise self.error_at(fault.line, str(fault)) from None
        except yaml.MarkedYAMLError as error:
            raise self.error_at(*_syntax_fault(error)) from None
        except ReaderError as error:
            raise self.error_at(*_encoding_fault(error, content)) from None

    def origin(self, entry: Any) -> yaml.Node:
        """The same for an entry and for its aliases."""
        return self._nodes[id(entry)][1]

    def line(self, container: Any, key: Any = None) -> int:
        """Where a list or a dict starts, or that key or index of it."""
        if id(container) not in self._nodes:
            return 1
        _, node, keys = self._nodes[id(container)]
        return int(keys.get(key, node).start_mark.line) + 1

    def error_at(self, line: int, cause: str) -> WiringError:
        return WiringError(f"{self._source}, line {line}: {cause}")

    def _value(self, node: yaml.Node, depth: int) -> Any:
        self._count(node, depth)
        if isinstance(node, yaml.ScalarNode):
            return node.value if node.style else _unquoted(node)
        if isinstance(node, yaml.SequenceNode):
            items = [self._value(item, depth + 1) for item in node.value]
            self._nodes[id(items)] = items, node, dict(enumerate(node.value))
            return items
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        entry: dict[str, Any] = {}
        keys: dict[str, yaml.Node] = {}
        merged: list[Any] = []
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Fault(key.start_mark, f"a key must be text. {_QUOTE}")
            self._count(key, depth)
            if key.value in keys:
                first = keys[key.value].start_mark.line + 1
                raise _Fault(key.start_mark, f"{shorten(key.value, 60)!r} is given twice, first on line {first}.")
            keys[key.value] = key
            entry[key.value] = self._value(value, depth + 1)
            if key.tag.endswith(":merge"):
                bases = entry.pop(key.value)
                merged = bases if isinstance(bases, list) else [bases]
        for base in merged:
            if not isinstance(base, dict):
                raise _Fault(keys["<<"].start_mark, "`<<` takes the alias of a mapping, or a list of them.")
            entry |= {key: value for key, value in base.items() if key not in entry}
            keys = self._nodes[id(base)][2] | keys
        self._nodes[id(entry)] = entry, node, keys
        return entry

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if depth > MAX_DEPTH:
            raise _Fault(node.start_mark, _TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise _Fault(node.start_mark, _TOO_MANY)


def _unquoted(node: yaml.ScalarNode) -> Any:
    text = node.value
    kind = node.tag.rpartition(":")[2]
    if kind in ("bool", "null") and text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if kind == "bool":
        meant = "true" if text.lower() in ("yes", "on") else "false"
        raise _Fault(node.start_mark, f'YAML may read {text} as text or as {meant}. Write "{text}" or {meant}.')
    if NUMBER.match(text) and len(text) <= _LONGEST_NUMBER and math.isfinite(float(text)):
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    if kind in ("int", "float") or NUMBER.match(text):
        advice = "Write a finite number in plain digits, or text in quotes."
        raise _Fault(node.start_mark, f"YAML may read {shorten(text, 60)} in more than one way. {advice}")
    if " " in text and (word := _HASH_WORD.match(node.end_mark.buffer or "", node.end_mark.pointer or 0)):
        advice = "Put the text in quotes, or a space after the # of a comment."
        raise _Fault(node.end_mark, f"YAML would drop the text from {shorten(word[0].strip(), 20)} on. {advice}")
    return text


def _syntax_fault(error: yaml.MarkedYAMLError) -> tuple[int, str]:
    problem = error.problem or ""
    mark = error.problem_mark
    begun = error.context_mark
    line = mark.line + 1 if mark else 1
    if "'\\t'" in problem:
        return line, "there is a tab, where YAML takes only spaces."
    if "'`'" in problem:
        return line, "YAML cannot start a value with a backtick. Put it in quotes, or remove the Markdown fence."
    if mark and (space := re.search("(?m)(^ *|:)\xa0", (mark.buffer or "")[: mark.pointer])):
        return space.string.count("\n", 0, space.end()) + 1, "there is a no-break space, where YAML takes a plain one."
    if "another document" in problem:
        return line, "a second document starts here, but a file holds one flock."
    context = f" ({error.context} from line {begun.line + 1})" if error.context and begun else ""
    return line, f"this is not valid YAML: {shorten(problem)}{context}. {_QUOTE}"


def _encoding_fault(error: ReaderError, content: bytes) -> tuple[int, str]:
    if error.encoding != "unicode":
        return content[: error.position].count(b"\n") + 1, "this is not UTF-8. Save the file as UTF-8."
    line = content.decode(errors="replace")[: error.position].count("\n") + 1
    return line, f"YAML does not allow the character U+{error.character:04X}. Remove it, and save the file as UTF-8."
