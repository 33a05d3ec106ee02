"""Requests and fixtures for the tests of `flock.models`."""

from __future__ import annotations

import os
from typing import Any

import pytest
from pydantic import BaseModel

from flock.errors import ModelError
from flock.messages import ChatModel, OnText, Request, Schema
from flock.models.calling import pacing, retries


class Verdict(BaseModel):
    label: str
    score: float


def schema_of(model: type[BaseModel]) -> Schema:
    return Schema(model.__name__, model.model_json_schema())


VERDICT = schema_of(Verdict)
ADD = Schema(
    "add",
    {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a"]},
    "Add two numbers.",
)


def ask(content: Any = "Hello", **fields: Any) -> Request:
    return Request([{"role": "system", "content": "Be brief."}, {"role": "user", "content": content}], **fields)


async def failure_of(model: ChatModel, request: Request | None = None, on_text: OnText | None = None) -> ModelError:
    with pytest.raises(ModelError) as caught:
        await model.complete(request or ask(), on_text)
    return caught.value


@pytest.fixture(autouse=True)
def isolated(monkeypatch: pytest.MonkeyPatch) -> None:
    """No key, address or proxy from the real environment, and back-off in milliseconds."""
    endings = ("_PROXY", "_API_KEY", "_API_BASE", "_BASE_URL", "_AUTH_TOKEN", "_MODEL", "_CA_BUNDLE")
    for name in list(os.environ):
        if name.upper().endswith(endings):
            monkeypatch.delenv(name)
    real = retries.backoff
    for module in (retries, pacing):
        monkeypatch.setattr(module, "backoff", lambda failures: real(failures) / 100)
