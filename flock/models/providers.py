"""The providers that Flock calls directly, and what it knows of the one that a model is asked at."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from flock.models.catalog.table import Entry

WireName = Literal["chat", "responses", "messages", "gemini", "ollama"]


class Provider(NamedTuple):
    """A service, with the variables that LiteLLM reads for it."""

    key_variables: tuple[str, ...]
    base_variables: tuple[str, ...]
    default_base: str | None = None
    wire: WireName = "chat"


def _provider(prefix: str, default_base: str | None = None) -> Provider:
    return Provider((f"{prefix}_API_KEY",), (f"{prefix}_API_BASE",), default_base)


_OLLAMA = Provider(("OLLAMA_API_KEY",), ("OLLAMA_API_BASE",), "http://localhost:11434", "ollama")
COMPATIBLE = {
    "openai": Provider(("OPENAI_API_KEY",), ("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com/v1"),
    "cerebras": _provider("CEREBRAS", "https://api.cerebras.ai/v1"),
    "groq": _provider("GROQ", "https://api.groq.com/openai/v1"),
    "openrouter": _provider("OPENROUTER", "https://openrouter.ai/api/v1"),
    "hosted_vllm": _provider("HOSTED_VLLM"),
    "lm_studio": _provider("LM_STUDIO"),
}
"""These get their settings as they are. The others take LiteLLM's own settings too, by way of LiteLLM."""
DIRECT = COMPATIBLE | {
    "anthropic": Provider(
        ("ANTHROPIC_API_KEY",), ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"), "https://api.anthropic.com", "messages"
    ),
    "azure": Provider(("AZURE_API_KEY", "AZURE_OPENAI_API_KEY"), ("AZURE_API_BASE",)),
    "deepseek": _provider("DEEPSEEK", "https://api.deepseek.com/beta"),
    "fireworks_ai": Provider(
        ("FIREWORKS_API_KEY", "FIREWORKS_AI_API_KEY", "FIREWORKSAI_API_KEY", "FIREWORKS_AI_TOKEN"),
        ("FIREWORKS_API_BASE",),
        "https://api.fireworks.ai/inference/v1",
    ),
    "gemini": Provider(
        ("GOOGLE_API_KEY", "GEMINI_API_KEY", "PALM_API_KEY"),
        ("GEMINI_API_BASE",),
        "https://generativelanguage.googleapis.com",
        "gemini",
    ),
    "litellm_proxy": _provider("LITELLM_PROXY"),
    "mistral": _provider("MISTRAL", "https://api.mistral.ai/v1"),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "together_ai": Provider(
        ("TOGETHER_API_KEY", "TOGETHER_AI_API_KEY", "TOGETHERAI_API_KEY", "TOGETHER_AI_TOKEN"),
        ("TOGETHER_AI_API_BASE",),
        "https://api.together.ai/v1",
    ),
    "xai": _provider("XAI", "https://api.x.ai/v1"),
}

LITELLM_SETTING = re.compile(
    r"\w+ ((azure|litellm|mock|ssl|client|tenant)_.*|.*_(params|callback|cost_per_token)|custom_llm_provider"
    r"|base_(model|url)|deployment_id|headers|caching|cache|cache_control_injection_points|web_search_options"
    r"|(.*_)?fallbacks)|gemini (thinking|top_logprobs|modalities|audio|include_server_side_tool_invocations)"
)
"""A provider and, after a space, a setting for it that only LiteLLM understands."""


@dataclass(frozen=True)
class Target:
    """One model at one address."""

    provider: str
    model: str
    """Its name at the provider."""
    host: str
    """With the port; empty where LiteLLM chooses it."""
    wire: WireName
    """The protocol that it speaks, unless a request needs another."""
    entry: Entry
    context_tokens: int
    timeout: float | None
    is_official: bool = False
    """True at the provider's own service, whose rules are known. Any other address may be a gateway."""
    via_litellm: bool = False

    @property
    def is_claude(self) -> bool:
        return self.provider == "anthropic" or "claude" in self.model.lower()

    @property
    def is_openai(self) -> bool:
        return self.is_official and self.provider in ("openai", "azure")
