"""How declarations and values are put to a model. What stays the same comes first, for prompt caches."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from flock.engine.declare.signature import Signature, as_dict
from flock.engine.declare.type_text import show_type
from flock.media import Media

_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return to_json(as_dict(value) if isinstance(value, Mapping) else value, fallback=str, bytes_mode="base64").decode()


def fill(template: str, values: Mapping[str, Any]) -> str:
    """Replace `{name}` for the names in `values` only, in one pass, so that other braces stay text."""
    if "{" not in template:
        return template
    return _PLACEHOLDER.sub(lambda found: as_text(values[found[1]]) if found[1] in values else found[0], template)


@lru_cache(maxsize=1024)
def answer_format(outputs: Signature, spell_out: bool = False) -> str:
    """What to reply with. `spell_out` adds the schema, for turns on which it cannot be enforced."""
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
    elif isinstance(value, set | frozenset):
        return sorted(value, key=as_text)  # The same in every process, for resumes and caches.
    else:
        return value
    return value if isinstance(value, BaseModel) and len(files) == before else detached
