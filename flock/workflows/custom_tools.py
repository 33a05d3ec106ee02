"""The tools that a workflow's author defines."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import Any

from pydantic import BaseModel, Field, create_model

from flock.errors import WiringError
from flock.workflows.enums import HttpMethod, ToolMode
from flock.workflows.format import CustomToolTemplate
from flock.workflows.validation import validated


class CustomTool(BaseModel, ABC):
    """Each field that a subclass adds is a parameter. The model's call comes back raw, for you to execute."""

    name: str
    description: str

    @abstractmethod
    def execute(self, **kwargs: Any) -> Any: ...


class HttpRequestTool(BaseModel):
    """The keys of `body` are the parameters that the model fills in."""

    name: str
    description: str
    url: str = Field(repr=False)
    method: HttpMethod
    headers: dict[str, str] | None = Field(None, repr=False)
    body: dict[str, Any] | None = None


def template_of(tool: Any) -> CustomToolTemplate:
    """Goes by shape, so that tools written for Dria's own package do as well as ours."""
    if not isinstance(tool, BaseModel) or not (hasattr(tool, "execute") or hasattr(tool, "url")):
        raise WiringError(f"A custom tool is an instance of CustomTool or HttpRequestTool, not {tool!r}.")
    if not hasattr(tool, "execute"):
        return validated(CustomToolTemplate, {**dict(tool), "mode": ToolMode.HTTP_REQUEST}, "The tool")
    fields: dict[str, Any] = {name: (field.annotation, field) for name, field in type(tool).model_fields.items()}
    named = {key: getattr(tool, key) for key in ("name", "description") if fields.pop(key, None)}
    parameters = {"required": [], **create_model("Parameters", **fields).model_json_schema()}
    del parameters["title"]
    return validated(CustomToolTemplate, {**named, "mode": ToolMode.CUSTOM, "parameters": parameters}, "The tool")


def wire_name(name: str) -> str:
    """A tool's name as a model is given it."""
    return re.sub(r"[^a-z0-9_-]", "_", name.lower())[:64]
