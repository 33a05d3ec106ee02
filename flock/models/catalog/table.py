"""What is known of each model, from the table that LiteLLM ships, read without importing it."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from flock.messages import ChatModel

Entry = Mapping[str, Any]
Sight = Literal["pdf", "images", "text"]
"""The most that a model takes in: PDFs and images, images only, or neither."""

_LISTED_AS = {
    "ollama_chat": "ollama",
    "cohere_chat": "cohere",
    "vertex_ai_beta": "vertex_ai",
    # OpenRouter's names for the makers.
    "google": "gemini",
    "x-ai": "xai",
    "z-ai": "zai",
    "mistralai": "mistral",
    "moonshotai": "moonshot",
    "qwen": "dashscope",
}
_LONGEST_ENTRY = 2**17
"""In bytes. Those of today have a few thousand."""
_DECORATIONS = (
    r"^.*/",  # A route, a region or an ARN.
    r"^(us|eu|apac|jp|au|ca|in|us-gov|global)\.",  # Bedrock's inference profiles.
    r"(?<=.):[^:]*:[^:]*:[^:]*$",  # The owner and id of an OpenAI fine-tune.
    r"[:@][^:@]*$",  # A tag, a variant or a version.
    r"-\d{3}$",
)


def sight_of(model: ChatModel) -> Sight:
    """What a model can see, according to LiteLLM's table. One that is not listed sees only text."""
    entry = table_entry(model.name)
    return "pdf" if entry.get("supports_pdf_input") else "images" if entry.get("supports_vision") else "text"


@functools.lru_cache(maxsize=256)
def table_entry(name: str) -> Entry:
    """What the table says of a model, or nothing."""
    provider, slash, model = name.removeprefix("litellm/").partition("/")
    if not slash:
        return _resolved(provider)
    provider = _LISTED_AS.get(provider, provider)
    for spelling in dict.fromkeys(_spellings(provider, model)):
        if entry := _resolved(f"{provider}/{spelling}"):
            return entry
        # The table lists some providers' models without their prefix.
        entry = _resolved(spelling)
        if str(entry.get("litellm_provider")).startswith(provider):
            return entry
    # These two sell the makers' models under the makers' names, at much the same prices.
    if provider == "openrouter" and "/" in model:
        entry = table_entry(model) or table_entry(model.replace(".", "-"))
        return {**entry, "input_cost_per_token": 0, "output_cost_per_token": 0} if model.endswith(":free") else entry
    return table_entry(f"openai/{model}") if provider == "azure" else {}


def split_name(name: str) -> tuple[str, str]:
    """The provider and its name for the model. The table knows whose a bare name is."""
    prefix, slash, model = name.partition("/")
    return (prefix, model) if slash else (table_entry(name).get("litellm_provider", "openai"), name)


def table_path() -> Path | None:
    spec = find_spec("litellm")
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json") if spec and spec.origin else None
    return path if path and path.is_file() else None


def _spellings(provider: str, model: str) -> Iterator[str]:
    """The name as given, then with less and less around it."""
    yield model
    if provider == "fireworks_ai":
        yield f"accounts/fireworks/models/{model}"
    for decoration in _DECORATIONS:
        # Elsewhere a slash follows the maker's name, and says which model is meant.
        if decoration != _DECORATIONS[0] or provider == "bedrock" or model.startswith("responses/"):
            model = re.sub(decoration, "", model)
            yield model


def _resolved(key: str) -> Entry:
    entry = _listed(key)
    return _listed(entry["alias_of"]) if "alias_of" in entry else entry


def _listed(key: str) -> Entry:
    """Only this entry is parsed, since all of the table would take a tenth of the time to a first reply."""
    label = f"{json.dumps(key)}:".encode()
    if (at := _table().rfind(label)) < 0:
        return {}
    start = at + len(label)
    text = _table()[start : start + _LONGEST_ENTRY].decode(errors="ignore")
    entry, _ = json.JSONDecoder().raw_decode(text.lstrip())
    is_a_model = isinstance(entry, dict) and not entry.keys().isdisjoint(("litellm_provider", "alias_of"))
    return entry if is_a_model else {}


@functools.cache
def _table() -> bytes:
    return path.read_bytes() if (path := table_path()) else b""
