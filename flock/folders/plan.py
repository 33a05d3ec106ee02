"""What a flow will do, as a value."""

from __future__ import annotations

import re
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

TARGET, STATE, PROMPT = "out", ".flock", "prompt.md"
MAX_FIELDS = 200
PLACEHOLDER = re.compile(r"\{(stem|name)\}")
SUFFIX = re.compile(r"(?<=[^/])\.[A-Za-z][A-Za-z0-9]{0,7}$")


class Place(BaseModel):
    """A folder that the prompt names."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    location: str
    """A path, or the id of a Drive folder."""
    kind: Literal["local", "google-drive"] = "local"
    only: tuple[str, ...] = ()
    """Patterns for the file names to read; with none, all are read."""


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    shape: Literal["map", "reduce", "table"]
    sources: tuple[Place, ...] = Field(min_length=1)
    task: str = Field(min_length=1)
    """What the workers are told."""
    output: str
    """Under `out/`: one file's name, a pattern with `{stem}` or `{name}`, or nothing if there is only an answer."""
    fields: tuple[str, ...] = Field(default=(), max_length=MAX_FIELDS)
    """The keys of each JSON object: those that the prompt names, or a table's columns."""
    question: str = ""
    """What to answer from the files' contents. With none, the answer is a status, and a table's columns."""

    @model_validator(mode="after")
    def _check_output(self) -> Self:
        if self.output and not stays_inside(self.output):
            raise ValueError(f"the output {self.output!r} is not inside {TARGET}/")
        if bool(PLACEHOLDER.search(self.output)) != self.per_file:
            raise ValueError(f"the output {self.output!r} does not suit the shape {self.shape!r}")
        return self

    @property
    def per_file(self) -> bool:
        return self.shape != "reduce"

    @property
    def combines(self) -> bool:
        return self.shape == "reduce" or bool(self.question)

    @property
    def purpose(self) -> str:
        """What the notes on the files must serve."""
        wanted = (self.question,) if self.per_file else (self.task, self.question)
        return " ".join(dict.fromkeys(wanted)).strip()


def stays_inside(path: str) -> bool:
    """Whether this relative path can only lead downwards."""
    return not re.search(r"[\\\0]|^\w:/", path) and not {"", ".", ".."} & set(path.split("/"))
