"""What a flock reads from outside, and how typed text becomes those values."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from flock.cli.output import tell
from flock.core import Flock
from flock.engine.check.analysis import Analysis
from flock.engine.errors import InputError, nearest
from flock.engine.media import Media
from flock.engine.type_text import union
from flock.tables import from_text
from flock.tables.cells import alternatives


def analyse(flock: Flock, start: str | None) -> Analysis:
    agent = flock._start(start)
    return Analysis(flock._define(), agent, {})


def declared_types(analysis: Analysis) -> dict[str, Any]:
    """The type of every name that an agent reads or writes. Those nearest the start count most."""
    agents = [*(node.agent for _, node in analysis.walk()), *analysis.graph.definition.agents.values()]
    types: dict[str, Any] = {}
    for signature in [*(a.input_signature for a in agents), *(a.output_signature for a in agents)]:
        for name, field in signature.fields.items():
            if types.get(name, Any) is Any:
                types[name] = field.annotation
    return types


def read_sets(texts: Mapping[str, str], types: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, text in texts.items():
        if name not in types:
            tell(f"Warning: --set {name}: nothing declares that name. {nearest(name, types)}")
        annotation = types.get(name, Any)
        try:
            values[name] = with_paths(from_text(text, as_written(annotation)), annotation)
        except InputError as error:
            raise InputError(f"--set {name}: {error}") from None
    return values


def as_written(annotation: Any) -> Any:
    """The type in which a person writes such a value: an image or a PDF is its path."""
    return (
        union(*(str if _is_media(kind) else kind for kind in alternatives(annotation)))
        if takes_files(annotation)
        else annotation
    )


def takes_files(annotation: Any) -> bool:
    return _is_media(annotation) or any(map(takes_files, get_args(annotation)))


def with_paths(value: Any, annotation: Any) -> Any:
    """The value with the text that names a file as a `Path`, which is what lets the engine open it."""
    for kind in alternatives(annotation):
        if _is_media(kind) and isinstance(value, str) and not value.startswith(("data:", "http://", "https://")):
            return Path(value).expanduser().absolute() if value else None
        if get_origin(kind) and isinstance(value, list) and takes_files(kind):
            return [with_paths(item, get_args(kind)[0]) for item in value]
    return value


def _is_media(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Media)
