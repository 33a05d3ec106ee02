"""Instructions and examples for a flock's agents and routers, as a JSON file."""

from __future__ import annotations

import json
import os

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from flock.common.files import read_file, write_text
from flock.core import Flock
from flock.errors import InputError, WiringError, explain, nearest
from flock.evaluation.copies import copy_of
from flock.evaluation.parts import Prompt, parts_of
from flock.extend import AnyAgent

FORMAT = 1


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
        content = read_file(path)
        try:
            record = json.loads(content)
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
        copies = dict[AnyAgent, AnyAgent]()
        parts = parts_of(flock)
        tuned = flock.with_agents(copy_of(agent, copies) for agent in flock.agents.values())
        for kind, prompts in (("agents", self.agents), ("routers", self.routers)):
            known = {part.agent.name: part for part in parts if part.kind == kind}
            for name, prompt in prompts.items():
                if name not in known:
                    lacking = "model-backed agent" if kind == "agents" else "router that asks a model at"
                    hint = nearest(name, known)
                    raise WiringError(f"The prompts do not fit: the flock has no {lacking} {name!r}. {hint}")
                known[name].check(prompt, flock)
                known[name].install(prompt, copies[known[name].agent])
        return tuned
