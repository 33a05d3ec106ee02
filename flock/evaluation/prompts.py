"""Instructions and examples for a flock's agents and routers, as a JSON file."""

from __future__ import annotations

import copy
import json
import os

from pydantic import BaseModel, ConfigDict, Field

from flock.common.files import write_text
from flock.core import Flock
from flock.errors import WiringError, nearest
from flock.evaluation.files import FORMAT, reading
from flock.evaluation.parts import Prompt, parts_of


class Prompts(BaseModel):
    """What `optimize` found. Applying it takes no DSPy."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    format: int = FORMAT
    agents: dict[str, Prompt] = Field(default_factory=dict)
    routers: dict[str, Prompt] = Field(default_factory=dict)
    """By the name of the router's agent."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them to a JSON file."""
        record = {"format": self.format} | self.model_dump(exclude_defaults=True)
        write_text(path, json.dumps(record, indent=2, ensure_ascii=False))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Prompts:
        """Read what `save` wrote."""
        with reading(path, "a file of prompts") as record:
            return cls.model_validate(record)

    def apply(self, flock: Flock) -> Flock:
        """A copy of the flock that uses these prompts, and the same journal."""
        copies = {name: copy.copy(agent) for name, agent in flock.agents.items()}
        parts = parts_of(flock)
        for kind, prompts in (("agents", self.agents), ("routers", self.routers)):
            known = {part.agent.name: part for part in parts if part.kind == kind}
            for name, prompt in prompts.items():
                if name not in known:
                    lacking = "model-backed agent" if kind == "agents" else "router that asks a model at"
                    hint = nearest(name, known)
                    raise WiringError(f"The prompts do not fit: the flock has no {lacking} {name!r}. {hint}")
                known[name].check(prompt, flock)
                known[name].install(prompt, copies[name])
        return flock.with_agents(copies.values())
