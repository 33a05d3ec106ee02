"""What a run leaves behind: its effects, its steps and its result."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, get_args, overload

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from flock.common.plugins import find_plugin
from flock.errors import FlockError, OutputError, RoutingError, explain, nearest
from flock.handoff import HandOffRequest
from flock.messages import JsonSchema, Usage

__all__ = ["Effect", "Note", "Question", "Result", "Run", "Status", "Step"]

Change = tuple[Literal["set", "delete", "append", "pop"], str, Any]
"""A write to a run's state: the operation, the name that it acts on, and the value that it sets or appends."""
Reusable = Literal["evaluation", "judging", "routing"]
Status = Literal["finished", "unsure", "exhausted", "paused", "failed", "running", "cancelled"]
Output = TypeVar("Output", bound=BaseModel)


class Drawn:
    """Something that a notebook shows as HTML when it is a cell's last value."""

    __slots__ = ()

    def _repr_html_(self) -> str | None:
        html: str = find_plugin("flock.displays", "notebook").cell(self)
        return html


@dataclass(slots=True)
class Effect:
    """Something that cost money or touched the world."""

    address: str
    kind: Literal["model", "tool", "answer", "mark"]
    """A `mark` notes how far a tool got, for a resume."""
    name: str
    request: Any
    result: Any = None
    """A model's `Reply`, a tool's text, or a person's answer."""
    delta: Sequence[Change] = ()
    """What a tool wrote to the context."""
    started: float = 0.0
    seconds: float = 0.0
    replayed: bool = False
    answer: Any = None
    """The signature that a person's answer must fit."""
    key: Any = None
    """What a resumed run must ask for again to get this record. With None, its address is enough."""


@dataclass(frozen=True, slots=True)
class Note:
    """Something that a step wants known, such as that it ran out of turns or left messages out."""

    kind: str
    """Flock's own are `max_turns`, `left_out`, `rejected`, `restarted` and `definition_changed`."""
    text: str


@dataclass(frozen=True, slots=True)
class Failure:
    """The error of a model call or a child call."""

    address: str
    kind: str
    message: str
    status: int | None = None


@dataclass(frozen=True, slots=True)
class Reuse:
    """What the step cache did for a step's evaluation, a model's verdict on it, or its routing decision."""

    part: Reusable
    key: str
    occurrence: int
    reused: bool
    changed: tuple[str, ...] = ()


@dataclass(slots=True)
class Step:
    """One agent's work in a run, and the decision on what follows it."""

    address: str
    """The step's number, after the address of the call that it belongs to, if any."""
    agent: str
    inputs: Mapping[str, Any]
    outputs: dict[str, Any]
    delta: Sequence[Change]
    """What the step wrote to the context besides its outputs."""
    hand_off: HandOffRequest
    effects: Sequence[Effect] = ()
    children: Sequence[Step] = ()
    """The steps of the agents that this one called."""
    cache: Sequence[Reuse] = ()
    error: str | None = None
    """The failure that the router's `route_error` handled."""
    started: float = 0.0
    seconds: float = 0.0
    notes: Sequence[Note] = ()

    @property
    def usage(self) -> Usage:
        """What it spent, with the agents that it called."""
        own = sum((effect.result.usage for effect in self.effects if effect.kind == "model"), Usage())
        return sum((child.usage for child in self.children), own)

    @property
    def reused(self) -> bool:
        """Whether all that the cache could have served came from it."""
        return bool(self.cache) and all(entry.reused for entry in self.cache)

    @property
    def changed(self) -> list[str]:
        """Why it was not reused: `inputs`, `instructions`, `model`, `code` and so on, or `new`."""
        return list(dict.fromkeys(part for entry in self.cache for part in entry.changed))


def position(record: Step | Effect | str) -> list[int]:
    """Sorts by address, whatever the order in which concurrent work finished: agent, then modules, then router."""
    top, *inner = (record if isinstance(record, str) else record.address).split("/")
    numbers = [int(top)] if top else []
    for maker, _, count in (part.rpartition(":") for part in inner):
        numbers += [bool(maker) + (maker == "router"), *map(int, re.findall(r"\d+", count))]
    return numbers


@dataclass(frozen=True, slots=True)
class Question:
    """What a paused run wants to know."""

    id: str
    agent: str
    question: str
    schema: JsonSchema
    """What the answer must look like."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """What the person needs to see: the agent's inputs, or a tool's arguments."""


@dataclass(slots=True, repr=False)
class Run(Drawn):
    """A run as far as it has got: its status, steps, values and spending."""

    id: str
    status: Status
    steps: list[Step]
    state: dict[str, Any]
    usage: Usage
    pending: Sequence[Question] = ()

    @property
    def path(self) -> list[str]:
        """The agents that took its steps, in order."""
        return [step.agent for step in self.steps]

    @property
    def notes(self) -> list[Note]:
        """The notes of its steps, and of the steps inside them."""
        return list(_notes(self.steps))

    @overload
    def read(self, output: type[Output]) -> Output: ...
    @overload
    def read(self, output: Any) -> Any: ...
    def read(self, output: Any) -> Any:
        """The run's values as a Pydantic class, or one of a union. Raises unless the run has `finished`."""
        if self.status in ("unsure", "exhausted"):
            why = self.steps[-1].hand_off.reasoning
            raise _about(self, RoutingError(f"The run ended as {self.status}, so it has no sure answer: {why}"))
        if self.status != "finished":
            raise _no_outputs(self)
        return filled(output, self)

    def __repr__(self) -> str:
        return f"Run(id={self.id!r}, status={self.status!r}, steps={len(self.steps)}, usage={self.usage})"


class Result(Mapping[str, Any], Drawn):
    """The last agent's outputs, by key or by attribute, and the `run` that led to them."""

    __slots__ = ("_outputs", "run")

    def __init__(self, run: Run) -> None:
        self.run = run
        self._outputs = run.steps[-1].outputs if run.steps and run.status != "paused" else {}

    def __getitem__(self, name: str) -> Any:
        if self.run.status != "finished":
            require_answer(self.run)
        return self._outputs[name]

    def __getattribute__(self, name: str) -> Any:
        # Outputs come first, so that one called `items` or `keys` is not hidden by the mapping's methods.
        if name != "run" and name[0] != "_" and name in self._outputs:
            return self[name]
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        if name == "run" or name[0] == "_":
            raise AttributeError(name)
        if self.run.status == "paused":
            require_answer(self.run)
        raise AttributeError(f"The result has no output {name!r}. {nearest(name, self._outputs)}")

    def __contains__(self, name: object) -> bool:
        return name in self._outputs

    def __iter__(self) -> Iterator[str]:
        return iter(self._outputs)

    def __len__(self) -> int:
        return len(self._outputs)

    def __eq__(self, other: object) -> bool:
        return self._outputs == (other._outputs if isinstance(other, Result) else other)

    def __repr__(self) -> str:
        return f"Result({self._outputs!r}, status={self.run.status!r})"


def outputs_of(result: Result) -> dict[str, Any]:
    """The outputs as a plain dict, whatever they are called and however the run ended."""
    return dict(result._outputs)


def require_answer(run: Run) -> None:
    """Keep a run that has no answer, or a doubtful one, from passing for a finished one."""
    if run.status == "paused":
        raise _no_outputs(run)
    if run.status != "finished":
        why = run.steps[-1].hand_off.reasoning if run.steps else None
        warnings.warn(f"These outputs come from a run that ended as {run.status}: {why}", stacklevel=3)


def filled(output: Any, run: Run) -> Any:
    """An instance of `output` from the run's whole state."""
    values = {f"{step.agent}.{name}": value for step in run.steps for name, value in step.outputs.items()} | run.state
    try:
        if classes := get_args(output):  # The last outputs alone say which class it was.
            return TypeAdapter(output).validate_python(run.steps[-1].outputs)
        known = {}
        for attribute, info in output.model_fields.items():
            name = field_name(attribute, info)
            if name in values or (info.is_required() and type(None) in get_args(info.annotation)):
                known[name] = values.get(name)
        return output.model_validate(known.get("root") if output.__pydantic_root_model__ else known, by_name=True)
    except ValidationError as error:
        wanted = " | ".join(kind.__name__ for kind in classes or [output])
        raise _about(run, OutputError(f"The run's state does not fill {wanted}: {explain(error)}")) from None


def field_name(attribute: str, info: FieldInfo) -> str:
    """What a run calls a field of a Pydantic class: its alias, the first plain one of several, or its attribute."""
    aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
    return next((alias for alias in aliases if isinstance(alias, str)), attribute)


def _notes(steps: Sequence[Step]) -> Iterator[Note]:
    for step in steps:
        yield from step.notes
        yield from _notes(step.children)


def _no_outputs(run: Run) -> FlockError:
    if run.status != "paused":
        return _about(run, FlockError(f"Run {run.id} is {run.status}, and has no outputs."))
    asked = "; ".join(question.question for question in run.pending)
    return _about(run, FlockError(f"Run {run.id} is paused and has no outputs yet. Answer with `resume`: {asked}"))


def _about(run: Run, error: FlockError) -> FlockError:
    error.run = run
    return error
