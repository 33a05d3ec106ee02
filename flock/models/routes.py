"""Which client serves a model name, and at what address."""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass, field
from typing import Protocol
from urllib.parse import urlsplit

from flock.messages import OnText, Reply, Request
from flock.models.failures import Failure
from flock.models.table import table_entry

Endpoint = tuple[str | None, str | None]
"""A base URL and a key."""


class Transport(Protocol):
    async def send(self, request: Request, on_text: OnText | None) -> Reply:
        """Make one attempt. Raises `ModelError`."""


@dataclass(frozen=True)
class _Provider:
    """An OpenAI-compatible service, with the variables that LiteLLM reads for it."""

    key_variable: str
    base_variables: tuple[str, ...]
    default_base: str | None = None


_DIRECT = {
    "openai": _Provider("OPENAI_API_KEY", ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com/v1"),
    "cerebras": _Provider("CEREBRAS_API_KEY", ("CEREBRAS_API_BASE",), "https://api.cerebras.ai/v1"),
    "groq": _Provider("GROQ_API_KEY", ("GROQ_API_BASE",), "https://api.groq.com/openai/v1"),
    "openrouter": _Provider("OPENROUTER_API_KEY", ("OPENROUTER_API_BASE",), "https://openrouter.ai/api/v1"),
    "hosted_vllm": _Provider("HOSTED_VLLM_API_KEY", ("HOSTED_VLLM_API_BASE",)),
    "lm_studio": _Provider("LM_STUDIO_API_KEY", ("LM_STUDIO_API_BASE",)),
}


@dataclass(frozen=True)
class Route:
    name: str
    api_base: str | None
    api_key: str | None = field(repr=False)
    provider: _Provider | None = None
    """Set if the direct client serves this model."""

    @classmethod
    def to(cls, name: str, api_base: str | None, api_key: str | None) -> Route:
        if name.startswith(("litellm/", "local/")):
            return cls(name.removeprefix("litellm/"), api_base, api_key)
        prefix, slash, model = name.partition("/")
        if not slash:
            listed = table_entry(name).get("litellm_provider", "openai")
            if listed != "openai" and not api_base:
                return cls(name, api_base, api_key)
            prefix, model = "openai", name
        # Some of OpenAI's models answer on its Responses API only, which LiteLLM translates to.
        if (
            prefix not in _DIRECT
            or model.startswith("responses/")
            or (not api_base and table_entry(name).get("mode") == "responses")
        ):
            return cls(name, api_base, api_key)
        return cls(f"{prefix}/{model}", api_base, api_key, _DIRECT[prefix])

    @property
    def is_embedded(self) -> bool:
        return self.name.startswith("local/")

    def endpoint(self) -> Endpoint:
        """Read on every call, so that a change of environment takes effect."""
        if self.provider is None:
            return self.api_base, self.api_key
        base = self.api_base or next(filter(None, map(os.environ.get, self.provider.base_variables)), None)
        key = os.environ.get(self.provider.key_variable) if self.api_key is None else self.api_key
        return base or self.provider.default_base, key

    async def connect(self, endpoint: Endpoint) -> Transport:
        base, key = endpoint
        if self.is_embedded:
            from flock.models.embedded import EmbeddedTransport

            return EmbeddedTransport(self.name)
        if self.provider is None:
            from flock.models.litellm_bridge import LiteLLMTransport, load_litellm

            return LiteLLMTransport(await asyncio.to_thread(load_litellm), self.name, base, key)

        variable = self.provider.base_variables[0]
        if base is None or not is_http_url(base):
            raise Failure(f"set {variable} or api_base to an http:// or https:// address", affects_all=True)
        key = (key or "").strip()
        if not key and base == self.provider.default_base:
            raise Failure(f"no API key: set {self.provider.key_variable} or pass api_key", affects_all=True)
        if not (key.isascii() and key.isprintable()):
            raise Failure("the API key holds a line break or a character that is not ASCII", affects_all=True)

        from flock.models.openai_wire import OpenAITransport

        return OpenAITransport(self.name.partition("/")[2], base, key)


def is_http_url(url: str) -> bool:
    """Whether this is an http:// or https:// address with a host."""
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
