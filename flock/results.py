"""What a run leaves behind: its effects, its steps and its result."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from flock.common.plugins import find_plugin
from flock.errors import FlockError, nearest
from flock.handoff import HandOffRequest
from flock.messages import JsonSchema, Usage

__all__ = ["Effect", "Question", "Result", "Run", "Status", "Step"]

Change = tuple[Literal["set", "delete", "append", "pop"], str, Any]
"""A write to a run's state: the operation, the name that it acts on, and the value that it sets or appends."""
Reusable = Literal["evaluation", "judging", "routing"]
Status = Literal["finished", "unsure", "exhausted", "paused", "failed", "running"]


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

    @property
    def usage(self) -> Usage:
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
    """Sorts by address, whatever the order in which concurrent work finished."""
    return [int(number) for number in re.findall(r"\d+", record if isinstance(record, str) else record.address)]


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
    id: str
    status: Status
    steps: list[Step]
    state: dict[str, Any]
    usage: Usage
    pending: Sequence[Question] = ()

    @property
    def path(self) -> list[str]:
        return [step.agent for step in self.steps]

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
        asked = "; ".join(question.question for question in run.pending)
        error = FlockError(f"Run {run.id} is paused and has no outputs yet. Answer with `resume`: {asked}")
        error.run = run
        raise error
    if run.status != "finished":
        why = run.steps[-1].hand_off.reasoning if run.steps else None
        warnings.warn(f"These outputs come from a run that ended as {run.status}: {why}", stacklevel=3)
