"""Which client serves a model name, and at what address."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from flock.common.plugins import find_plugin
from flock.common.values import without_empty
from flock.errors import WiringError
from flock.messages import ChatModel, OnText, Reply, Request
from flock.models.calling.failures import Failure
from flock.models.catalog.table import split_name, table_entry
from flock.models.keys import first_set, is_elsewhere, origin_of, provider_of
from flock.models.providers import COMPATIBLE, DIRECT, LITELLM_SETTING, Provider, Target, WireName

if TYPE_CHECKING:
    from flock.models.batch_apis.base import BatchApi
    from flock.models.wire.http import DirectTransport

_CLAUDE_SECONDS_A_TOKEN = 3600 / 128_000
"""The slowest pace that Anthropic's own client reckons with."""
_DEFAULT_TIMEOUT = 600.0
_SECONDS_TO_SHOW = 3
_BILLED_TO = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}

Endpoint = tuple[str | None, str | None]
"""A base URL and a key."""


Send = Callable[[Request, OnText | None], Awaitable[Reply]]
"""Makes one attempt at a call, or raises `ModelError`. Retries, time-outs and prices belong to `Model`."""


@dataclass(frozen=True)
class Route:
    """Where a model's requests go."""

    name: str
    api_base: str | None
    api_key: str | None = field(repr=False)
    timeout: float | None
    provider: Provider | None
    """Set if the direct client serves this model."""

    @classmethod
    def to(
        cls, name: str, api_base: str | None, api_key: str | None, timeout: float | None, settings: Iterable[str]
    ) -> Route:
        prefix, model = ("openai", name) if api_base and "/" not in name else split_name(name)
        provider = DIRECT.get(prefix)
        if prefix not in COMPATIBLE and any(LITELLM_SETTING.fullmatch(f"{prefix} {setting}") for setting in settings):
            provider = None
        name = f"{prefix}/{model}" if provider else name.removeprefix("litellm/")
        return cls(name, api_base, api_key, timeout or (None if prefix == "local" else _DEFAULT_TIMEOUT), provider)

    @property
    def is_embedded(self) -> bool:
        return self.name.startswith("local/")

    @property
    def is_ollama(self) -> bool:
        return self.name.startswith(("ollama/", "ollama_chat/"))

    def endpoint(self) -> Endpoint:
        """Read on every call, so that a change of environment takes effect."""
        if self.provider is None:
            return self.api_base, self.api_key
        key = self.api_key
        if key is None:
            key = "" if is_elsewhere(self.name, self.api_base) else first_set(self.provider.key_variables)
        return self.api_base or first_set(self.provider.base_variables) or self.provider.default_base, key

    def has_batch_api(self) -> bool:
        is_covered = self.provider is DIRECT["openai"] or self.provider is DIRECT["anthropic"]
        return is_covered and not self._needs_litellm(self.endpoint())

    def batch_api(self, settings: Mapping[str, Any]) -> BatchApi:
        return self._direct(self.endpoint()).batch_api(settings)

    def key_holder(self) -> object:
        """Equal for routes that one key serves: those to a provider, or to some other server."""
        if self.api_base and is_elsewhere(self.name, self.api_base):
            return origin_of(self.api_base)
        return provider_of(self.name)[1]

    def keyed_address(self) -> str | None:
        """The address for the step cache. Stored keys hold a default address only for `COMPATIBLE` chat models."""
        prefix = self.name.partition("/")[0]
        if self.provider is None:
            return self.api_base or os.environ.get(f"{prefix.upper()}_API_BASE")
        base, _ = self.endpoint()
        holds_default = prefix in COMPATIBLE and not self._has_only_responses()
        return base if self.api_base or holds_default or base != self.provider.default_base else None

    def longest_reply(self, settings: Mapping[str, Any]) -> float:
        """The seconds that a reply of Claude's could take; 0 for other models."""
        if self.provider is not DIRECT["anthropic"]:
            return 0
        cap = settings.get("max_completion_tokens") or settings.get("max_tokens")
        return float(cap or table_entry(self.name).get("max_output_tokens", 0)) * _CLAUDE_SECONDS_A_TOKEN

    def ollama_size(self) -> int | None:
        """The size of the model's context, if its server says. It blocks, so that every prompt is fitted alike."""
        with suppress(Failure, TimeoutError), ThreadPoolExecutor() as thread:  # Any shared loop may be waiting for it.
            asking = asyncio.wait_for(self._direct(self.endpoint()).ollama_size(), _SECONDS_TO_SHOW)
            return thread.submit(asyncio.run, asking).result()
        return None

    async def connect(self, endpoint: Endpoint, context_tokens: int) -> Send:
        if self.is_embedded:
            from flock.models.embedded import EmbeddedTransport

            return EmbeddedTransport(self.name).send
        if self.provider and not self._needs_litellm(endpoint):
            return self._direct(endpoint, context_tokens).send
        from flock.models.litellm_bridge import LiteLLMTransport, load_litellm

        litellm = await asyncio.to_thread(load_litellm)
        return LiteLLMTransport(litellm, self, self._target(endpoint[0], context_tokens, None)).send

    def _direct(self, endpoint: Endpoint, context_tokens: int = 0) -> DirectTransport:
        provider = DIRECT[self.name.partition("/")[0]]
        base, key = endpoint
        if base is None or not is_http_url(base):
            variable = provider.base_variables[0]
            raise Failure(f"set {variable} or api_base to an http:// or https:// address", affects_all=True)
        needs_key = base == provider.default_base or (key is None and provider.wire == "messages")
        key = (key or "").strip()
        if not key and needs_key and not self.is_ollama:
            raise Failure(f"no API key: set {provider.key_variables[0]} or pass api_key", affects_all=True)
        if not (key.isascii() and key.isprintable()):
            raise Failure("the API key holds a line break or a character that is not ASCII", affects_all=True)

        from flock.models.wire.http import DirectTransport

        is_openai = provider is DIRECT["openai"] and not is_elsewhere(self.name, self.api_base)
        billed_to = {header: os.getenv(variable) for header, variable in _BILLED_TO.items() if is_openai}
        return DirectTransport(self._target(base, context_tokens, provider), base, key, without_empty(billed_to))

    def _needs_litellm(self, endpoint: Endpoint) -> bool:
        """For the logins and the ways of addressing that only LiteLLM knows."""
        base, key = endpoint
        match self.name.replace("/responses/", "/").split("/"):
            case ["azure", _, *more]:
                return bool(more) or not key or "gateway.ai.cloudflare.com" in (base or "")
            case ["anthropic", *_]:
                return key.startswith("sk-ant-oat") if key else key is None and "ANTHROPIC_AUTH_TOKEN" in os.environ
            case ["mistral", *_]:
                return "MISTRAL_AZURE_API_BASE" in os.environ
        return False

    def _has_only_responses(self) -> bool:
        prefix, _, model = self.name.partition("/")
        is_listed = table_entry(self.name).get("mode") == "responses" and prefix != "openrouter"  # It translates.
        return is_listed or model.startswith("responses/")

    def _target(self, base: str | None, context_tokens: int, direct: Provider | None) -> Target:
        address = urlsplit(base or "")
        prefix, model = split_name(self.name)
        host = address.netloc.rpartition("@")[2]
        known = table_entry(self.name), context_tokens, self.timeout
        if direct is None:
            return Target(prefix, model, host, "chat", *known, base is None, via_litellm=True)
        wire: WireName = "responses" if self._has_only_responses() else direct.wire
        if wire == "ollama" and address.path.rstrip("/").endswith("/v1"):
            wire = "chat"
        own_domain = ".azure.com" if prefix == "azure" else f".{urlsplit(direct.default_base or '').netloc}"
        return Target(prefix, model.removeprefix("responses/"), host, wire, *known, f".{host}".endswith(own_domain))


def plugged_in(name: str) -> ChatModel | None:
    """The model that another package's provider gives for this name, if one is installed."""
    prefix, slash, _ = name.partition("/")
    if not slash or prefix in DIRECT or prefix in ("litellm", "local"):
        return None
    if (provider := find_plugin("flock.providers", prefix)) is None:
        return None
    model: ChatModel = provider(name)
    if not hasattr(model, "complete"):
        raise WiringError(f"The provider {prefix!r} gave a {type(model).__name__} for {name!r}, not a model.")
    return model


def is_http_url(url: str) -> bool:
    """Whether this is an http:// or https:// address with a host."""
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
