"""An agent's fields and values in DSPy's terms."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, get_args, get_origin

import dspy

from flock.common.types import members, union
from flock.extend import MISSING, AnyAgent, Signature, fill
from flock.media import PDF, Image, Media

# Keywords of DSPy's own calls, and fields that its modules add.
_RESERVED = {
    *("self", "config", "demos", "lm", "new_signature", "prediction", "logprobs", "reasoning", "max_iters"),
    *("history", "tools", "turn_budget", "next_thought", "tool_calls", "termination_reason"),
}


def identifier(name: str) -> str:
    return re.sub(r"\W", "_", name).lstrip("_")


def distinct_names(agent: AnyAgent) -> tuple[dict[str, str], dict[str, str]]:
    """DSPy's name for each input and output. It allows no dots, and no name on both sides."""
    taken = set(_RESERVED)

    def claim(name: str, side: str) -> str:
        name = identifier(name)
        while name in taken or not name.isidentifier() or hasattr(dspy.Signature, name):
            name = f"{side}_{name}"
        taken.add(name)
        return name

    inputs = {name: claim(name, "input") for name in agent.input_signature.fields}
    return inputs, {name: claim(name, "output") for name in agent.output_signature.fields}


def signature_of(
    agent: AnyAgent, values: Mapping[str, Any], inputs: Mapping[str, str], outputs: Mapping[str, str]
) -> Any:
    fields = {}
    for name, alias in inputs.items():
        field = agent.input_signature.fields[name]
        annotation = _input_type(field.annotation) if field.typed else str
        fields[alias] = (annotation, dspy.InputField(desc=field.description))
    declared = agent.output_signature.for_model
    for name, alias in outputs.items():
        field = declared.fields[name]
        default = {} if field.default is MISSING else {"default": field.default}
        fields[alias] = (_constrained_type(declared, name), dspy.OutputField(desc=field.description, **default))
    return dspy.Signature(fields, fill(agent.description, values) or None)


def _constrained_type(signature: Signature, name: str) -> Any:
    if signature.model is None:
        return signature.fields[name].annotation
    return dict(zip(signature.fields, signature.model.model_fields.values(), strict=True))[name].rebuild_annotation()


def _input_type(annotation: Any) -> Any:
    if annotation in (Image, PDF):
        return dspy.Image if annotation is Image else dspy.File
    if get_origin(annotation) is list and get_args(annotation):
        return list[_input_type(get_args(annotation)[0])]  # type: ignore[misc]
    options = members(annotation)
    return union(*map(_input_type, options)) if Image in options or PDF in options else annotation


def input_value(value: Any) -> Any:
    """The value with its images and PDFs as DSPy's."""
    if isinstance(value, Media):
        part = value.as_part()
        return dspy.File(**part["file"]) if "file" in part else dspy.Image(part["image_url"]["url"])
    if isinstance(value, list | tuple):
        return [input_value(item) for item in value]
    if isinstance(value, dict):
        return {key: input_value(item) for key, item in value.items()}
    return value
