"""How declarations and values are put to a model. What stays the same comes first, for prompt caches."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence, Set
from functools import lru_cache
from typing import Any, Self

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from flock.engine.declare.signature import Signature, as_dict
from flock.engine.declare.type_text import show_type
from flock.media import Media
from flock.messages import Message, text_of

_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


def as_text(value: Any) -> str:
    """A value as a model is shown it: text as it is, anything else as JSON."""
    if isinstance(value, str):
        return value
    return to_json(as_plain(as_dict(value) if isinstance(value, Mapping) else value)).decode()


def as_plain(value: Any) -> Any:
    """A value in JSON's own types. Sets are sorted, so that it is the same in every process."""
    try:
        plain = to_jsonable_python(value, fallback=str, bytes_mode="base64")
    except ValueError as error:
        raise PydanticSerializationError(str(error)) from None
    return _with_sets_sorted(value, plain)


def _with_sets_sorted(value: Any, plain: Any) -> Any:
    if isinstance(value, RootModel):
        value = value.root
    if isinstance(plain, list) and isinstance(value, Collection) and len(value) == len(plain):
        items = [*map(_with_sets_sorted, value, plain)]
        return sorted(items, key=as_text) if isinstance(value, Set) else items
    if not isinstance(plain, dict):
        return plain
    if isinstance(value, Mapping):
        parts = dict(zip(plain, value.values(), strict=True)) if len(value) == len(plain) else {}
    else:
        aliases = {info.serialization_alias: name for name, info in getattr(type(value), "model_fields", {}).items()}
        parts = {key: getattr(value, aliases.get(key) or key, None) for key in plain}
    return {key: _with_sets_sorted(parts.get(key), item) for key, item in plain.items()}


class TemplateWithText(str):
    """A description followed by text that a function gave, in which braces are never filled in."""

    template: str

    def __new__(cls, template: str, text: str = "") -> Self:
        joined = super().__new__(cls, f"{template}\n\n{text}" if template and text else template or text)
        joined.template = template
        return joined


def fill(template: str, values: Mapping[str, Any]) -> str:
    """Replace `{name}` for the names in `values` only, in one pass, so that other braces stay text."""
    if isinstance(template, TemplateWithText):
        return fill(template.template, values) + template[len(template.template) :]
    if "{" not in template:
        return template
    return _PLACEHOLDER.sub(lambda found: as_text(values[found[1]]) if found[1] in values else found[0], template)


@lru_cache(maxsize=1024)
def answer_format(outputs: Signature, spell_out: bool = False) -> str:
    """What to reply with. `spell_out` adds the schema, for turns on which it cannot be enforced."""
    outputs = outputs.for_prompt
    lines = ["Answer with a JSON object that has these fields:"]
    for name, field in outputs.fields.items():
        lines.append(f"- {name} ({show_type(field.annotation)}){': ' if field.description else ''}{field.description}")
    if spell_out and "$defs" in outputs.schema.json:
        lines.append(f"Its JSON schema: {as_text(outputs.schema.json)}")
    return "\n".join(lines)


def user_content(values: Mapping[str, Any], declared: Signature | None = None) -> str | list[dict[str, Any]]:
    """Named values as a message's content, with images and PDFs attached. None is left out."""
    lines: list[str] = []
    files: list[Media] = []
    for name, value in values.items():
        if value is not None:
            field = declared.fields.get(name) if declared else None
            label = f"{name} ({field.description})" if field and field.description else name
            lines.append(f"{label}: {value if type(value) is str else as_text(_detach(value, files))}")
    text = "\n\n".join(lines) or "Go ahead."
    return [{"type": "text", "text": text}, *(file.as_part() for file in files)] if files else text


def tool_content(result: Any) -> str | list[dict[str, Any]]:
    """A tool's result as a message's content, with images and PDFs attached."""
    if type(result) is str:
        return result
    files: list[Media] = []
    text = as_text(_detach(result, files))
    return [{"type": "text", "text": text}, *(file.as_part() for file in files)] if files else text


def _detach(value: Any, files: list[Media]) -> Any:
    """`value` with each file in it moved to `files`."""
    if isinstance(value, Media):
        files.append(value)
        return f"[attachment {len(files)}]"
    before = len(files)
    if isinstance(value, Mapping | BaseModel):
        detached: Any = {key: _detach(item, files) for key, item in as_dict(value).items()}
    elif isinstance(value, list | tuple):
        detached = [_detach(item, files) for item in value]
    else:
        return value
    return value if isinstance(value, BaseModel) and len(files) == before else detached


def with_instruction(messages: Sequence[Message], text: str) -> list[Message]:
    """The messages with more text in the system message. Many chat templates allow only one."""
    if messages and messages[0]["role"] == "system":
        return [{**messages[0], "content": f"{text_of(messages[0])}\n\n{text}"}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]
