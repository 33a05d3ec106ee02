"""Turns a fault in a workflow's data into a message with the path of the bad key."""

from __future__ import annotations

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from flock.common.values import key_path
from flock.errors import WiringError, shorten
from flock.workflows.format import UNION_TAGS

Shape = TypeVar("Shape", bound=BaseModel)
_FAULTS_SHOWN = 10


def validated(shape: type[Shape], data: Any, subject: str = "") -> Shape:
    subject = subject or f"The {shape.__name__}"
    try:
        return shape.model_validate(data)
    except ValidationError as error:
        faults = "; ".join(map(_described, error.errors()[:_FAULTS_SHOWN]))
        raise WiringError(f"{subject} is malformed: {faults}") from None
    except RecursionError:
        raise WiringError(f"{subject} is nested too deeply.") from None


def _described(fault: ErrorDetails) -> str:
    keys = [key for key in fault["loc"] if key not in UNION_TAGS]
    may_hold_a_key = "headers" in keys or "url" in keys or isinstance(fault["input"], dict | list)
    got = "" if may_hold_a_key else f" (got {shorten(repr(fault['input']), 60)})"
    message = "Input should be an object" if fault["type"] == "model_attributes_type" else fault["msg"]
    return f"{key_path(keys)}:  {message.removeprefix('Value error, ')}{got}".removeprefix(": ")
