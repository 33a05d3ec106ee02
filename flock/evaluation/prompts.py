"""Instructions and examples for a flock's agents and routers, as a JSON file."""

from __future__ import annotations

import copy
import json
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from flock.core import Flock
from flock.core.roster import Roster
from flock.engine.agent import AnyAgent, FlockAgent
from flock.engine.errors import InputError, WiringError, explain, nearest
from flock.evaluation.files import write_text
from flock.evaluation.parts import Part, Prompt, parts_of, public_attributes

FORMAT = 1


class Prompts(BaseModel):
    """What `optimize` found. Applying it takes no DSPy."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    format: int = FORMAT
    agents: dict[str, Prompt] = Field(default_factory=dict)
    routers: dict[str, Prompt] = Field(default_factory=dict)
    """By the name of the router's agent."""

    def save(self, path: str | os.PathLike[str]) -> None:
        record = {"format": self.format} | self.model_dump(exclude_defaults=True)
        write_text(path, json.dumps(record, indent=2, ensure_ascii=False) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Prompts:
        try:
            record = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(record, dict) or not isinstance(record.get("format"), int):
            raise InputError(f'{path} is not a file of prompts, which starts with {{"format": {FORMAT}.')
        if record["format"] > FORMAT:
            raise InputError(f"A newer Flock saved {path} (format {record['format']}); upgrade Flock.")
        try:
            return cls.model_validate(record)
        except ValidationError as error:
            raise InputError(f"{path} is not a file of prompts: {explain(error)}") from None

    def apply(self, flock: Flock) -> Flock:
        """A copy of the flock that uses these prompts, and the same journal."""
        parts = parts_of(flock)
        changes: dict[Part, Prompt] = {}
        for kind, prompts in (("agents", self.agents), ("routers", self.routers)):
            known = {part.agent.name: part for part in parts if part.kind == kind}
            for name, prompt in prompts.items():
                if name not in known:
                    what = "model-backed agent" if kind == "agents" else "router that asks a model at"
                    raise WiringError(
                        f"The prompts do not fit: the flock has no {what} {name!r}. {nearest(name, known)}"
                    )
                known[name].check(prompt, flock)
                changes[known[name]] = prompt
        tuned, twins = copy.copy(flock), _Twins(changes)
        tuned._roster = Roster(twins.of(agent) for agent in flock.agents.values())
        return tuned


class _Twins:
    """Copies of agents. Routes go by name, but a fan-out holds its children, which are therefore copied with it."""

    def __init__(self, changes: dict[Part, Prompt]) -> None:
        self._changes = changes
        self._made: dict[AnyAgent, AnyAgent] = {}

    def of(self, value: Any) -> Any:
        if type(value) in (list, tuple) and any(isinstance(item, FlockAgent) for item in value):
            return type(value)(map(self.of, value))
        if not isinstance(value, FlockAgent):
            return value
        if value not in self._made:
            twin = self._made[value] = copy.copy(value)
            vars(twin).update({name: self.of(held) for name, held in public_attributes(value).items()})
            for part, prompt in self._changes.items():
                if part.agent is value:
                    part.install(prompt, twin)
        return self._made[value]
