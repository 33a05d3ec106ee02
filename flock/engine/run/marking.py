"""Following untrusted text through a run. A step has the marks of all that it reads, and so has all that it writes.

A value's marks are a variable of their own, so they are stored, resumed and forked with it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any

from flock.common.values import as_text
from flock.engine.declare.definition import ANYTHING
from flock.engine.declare.field import MISSING
from flock.engine.run.state import State
from flock.handoff import HandOffRequest
from flock.results import Change
from flock.trust import Marks, joined, marked

if TYPE_CHECKING:
    from flock.engine.run.active_step import ActiveStep
    from flock.engine.run.scope import Scope

SEEN = "flock.untrusted"
"""The marks of all that a scope's steps have read. A value's own are under this, a dot, and its name."""
INHERITED = f"{SEEN}:inherited"
"""Those that every step of a scope begins with, since a model that had read them brought it about."""
_HANDED = f"{SEEN}:handed"
"""Those of what the last hand-off lends or says."""


def key_of_marks(name: str) -> str:
    return f"{SEEN}.{name}"


def marks_of(active: ActiveStep, name: str) -> Marks:
    """Of the value that the step would find under that name."""
    marks: Marks | None = active.variables.peek(key_of_marks(name))
    if marks is None and name in active.scope.untrusted and (value := active.lookup(name)) is not MISSING:
        return marked(name, as_text(value))
    return marks or {}


def marks_of_all(active: ActiveStep) -> Marks:
    """Of all the values and steps that it could look at."""
    scope = active.scope
    declared = (marks_of(active, name) for name in scope.definition.untrusted)
    outer = marks_of_all(scope.caller) if scope.caller else {}
    return joined(outer, *declared, active.variables.own(SEEN, {}))


def is_wary(active: ActiveStep) -> bool:
    """Whether any value that it can reach may be marked."""
    scope = active.scope
    is_marked = scope.definition.untrusted or active.variables.peek(SEEN) is not None
    return bool(is_marked or (scope.caller and is_wary(scope.caller)))


def begin(active: ActiveStep, arrival: HandOffRequest) -> None:
    """The step reads its inputs, and what its hand-off says."""
    active.may_meet_marks = True
    if not is_wary(active):
        return
    variables = active.variables
    agent = active.agent
    handed = variables.own(_HANDED, {})
    for name in active.scope.definition.untrusted.intersection(active.scope.run.forked_in):
        variables.discard(key_of_marks(name))
    active.marked_until = len(variables.delta)
    variables.layer.update(dict.fromkeys(map(key_of_marks, arrival.add_values or ()), handed))
    active.read(variables.get(INHERITED, {}), variables.own(key_of_marks(_HANDED), {}))
    for name in agent.input_signature.fields:
        is_declared = name in agent.input_signature.untrusted and (value := active.lookup(name)) is not MISSING
        if name not in agent.input_signature.trusted_inputs:
            active.read(marks_of(active, name) or (marked(name, as_text(value)) if is_declared else {}))


def mark_outputs(active: ActiveStep, outputs: Mapping[str, Any]) -> None:
    """Before the router is asked, which may read more. An agent that only joins others' outputs adds nothing."""
    agent = active.agent
    marks = active.joined_marks if agent.only_joins and not active.collects_failures else active.marks
    changes: list[Change] = []
    for name, value in outputs.items():
        own = {} if agent.vouches or name in agent.output_signature.trusted_outputs or _is_closed(value) else marks
        if name in agent.output_signature.untrusted:
            active.read(own := joined(own, marked(name, as_text(value))))
        changes += _changes(active, name, own) + _named_changes(active, name, own)
    active.variables.overwrite(dict(outputs))
    _write(active, [*_marks_of_writes(active, marks), *changes])
    active.marked_until = len(active.variables.delta)


def mark_writes(active: ActiveStep, marks: Marks) -> None:
    """Those of a tool, or those that a step has made since its outputs were marked."""
    if changes := _marks_of_writes(active, marks):
        _write(active, [*changes, *_noting_seen(active, marks)])


def end(active: ActiveStep, hand_off: HandOffRequest) -> None:
    marks = active.marks
    variables = active.variables
    mark_writes(active, marks)
    for name in hand_off.result_updates or ():
        _write(active, _changes(active, name, marks) + _named_changes(active, name, marks))
    handed = {_HANDED: hand_off.add_values, key_of_marks(_HANDED): hand_off.add_description and _may_quote(active)}
    for key, is_given in handed.items():
        if (now := marks if is_given else {}) != variables.own(key, {}):
            variables[key] = now
    _write(active, _noting_seen(active, marks))


def _write(active: ActiveStep, changes: list[Change]) -> None:
    if changes:
        active.variables.write(*changes)


def _may_quote(active: ActiveStep) -> bool:
    """Whether code has worded its hand-off, as against a router that only passes on its author's."""
    return not active.agent.model_backed or ANYTHING in active.agent.declare(active.scope.definition)[1].looks_at


def _marks_of_writes(active: ActiveStep, marks: Marks) -> list[Change]:
    written: dict[str, Marks] = {}
    done = {name for _, name, _ in active.tool_writes}
    for operation, name, value in active.variables.delta[active.marked_until :]:
        if not name.startswith(SEEN):
            before = written.get(name, marks_of(active, name) if operation != "set" or name in done else {})
            is_replaced = operation == "set" and name not in done
            written[name] = joined({} if is_replaced else before, {} if _is_closed(value) else marks)
    return [change for name, own in written.items() for change in _changes(active, name, own)]


def _changes(active: ActiveStep, name: str, marks: Marks) -> list[Change]:
    known = active.variables.peek(key_of_marks(name))
    is_same = marks == known or not (marks or known or name in active.scope.untrusted)
    return [] if is_same else [("set", key_of_marks(name), marks)]


def _named_changes(active: ActiveStep, output: str, marks: Marks) -> list[Change]:
    """An agent's earlier rounds can still be read, so the marks under its name add up."""
    name = f"{active.agent.name}.{output}"
    return _changes(active, name, joined(marks_of(active, name), marks))


def _noting_seen(active: ActiveStep, marks: Marks) -> list[Change]:
    seen = active.variables.own(SEEN, {})
    return [("set", SEEN, now)] if (now := joined(seen, marks)) != seen else []


def _is_closed(value: Any) -> bool:
    return isinstance(value, bool | Enum | None)


def enter(scope: Scope, marks: Marks) -> None:
    """A call begins. What it is given has its caller's `marks`, unless that only passes on its own inputs."""
    caller = scope.caller
    assert caller
    if not (marks or is_wary(caller)):
        return
    unmarked = (name for step in filter(None, (caller.whole, caller)) for _, name, _ in step.variables.delta)
    layer = {key_of_marks(name): joined(marks_of(caller, name), marks) for name in unmarked}
    for name in scope.input:
        is_passed_on = caller.agent.only_joins and name in caller.inputs
        if (own := marks_of(caller, name) if is_passed_on else marks) or name not in scope.untrusted:
            layer[key_of_marks(name)] = own
    is_instructed = caller.additions and caller.additions.add_description  # Those that it calls are told that too.
    inherited = marks if caller.whole else caller.variables.own(key_of_marks(_HANDED)) if is_instructed else None
    scope.variables.layer.update(layer | {SEEN: {}} | ({INHERITED: inherited} if inherited else {}))


def leave(scope: Scope) -> None:
    """A call has ended. Its caller may read all of it, but one that only joins takes just what it gave or wrote."""
    caller = scope.caller
    layer = scope.variables.layer
    assert caller
    if seen := layer.get(SEEN):
        caller.read(seen)
        written = (name for step in scope.steps for _, name, _ in step.delta if not name.startswith("flock."))
        names: Iterable[str] = (*written, *(scope.steps[-1].outputs if scope.steps else ()))
        caller.joined_marks = joined(caller.joined_marks, *(layer.get(key_of_marks(name), {}) for name in names))


class ReadState(State):
    """A step's values as its code is given them: it has the marks of those that it reads."""

    __slots__ = ("_active",)

    def __init__(self, active: ActiveStep) -> None:
        super().__init__({}, active.variables)
        self._active = active

    def get(self, name: str, default: Any = None) -> Any:
        self._active.read(marks_of(self._active, name))
        return self._active.variables.get(name, default)

    def own(self, name: str, default: Any = None) -> Any:
        value = self._active.variables.own(name, MISSING)
        return default if value is MISSING else self.get(name)

    def write(self, *changes: Change) -> None:
        self._active.variables.write(*changes)

    def wrote(self, name: str) -> bool:
        return self._active.variables.wrote(name)

    def snapshot(self) -> dict[str, Any]:
        self._active.read(marks_of_all(self._active))
        return self._active.variables.snapshot()


class ReadInput(Mapping[str, Any]):
    """The same for what its scope was given. A call's may since have been replaced, along with its marks."""

    def __init__(self, active: ActiveStep, input: Mapping[str, Any]) -> None:
        self._active = active
        self._input = input

    def __getitem__(self, name: str) -> Any:
        active = self._active
        value = self._input[name]
        if active.scope.caller:
            active.read(marks_of(active, name) if active.lookup(name) is value else marks_of_all(active))
        elif name in active.scope.untrusted:
            active.read(marked(name, as_text(value)))
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._input)

    def __len__(self) -> int:
        return len(self._input)
