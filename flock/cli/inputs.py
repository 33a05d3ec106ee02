"""What a flock reads from outside, and how typed text becomes those values."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from flock.cli.output import warn
from flock.common.files import errors_at
from flock.errors import InputError, nearest
from flock.extend import Analysis
from flock.tables import from_text
from flock.tables.paths import as_written, with_paths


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
            warn(f"--set {name}: nothing declares that name. {nearest(name, types)}")
        annotation = types.get(name, Any)
        with errors_at(f"--set {name}"):
            values[name] = with_paths(from_text(text, as_written(annotation)), annotation)
    return values


def parsed_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{what} is not JSON ({error}). Use double quotes.") from None
