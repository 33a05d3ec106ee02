"""Where a key may go. One that was not given together with an address goes only to its provider's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from flock.models.calling.failures import Failure
from flock.models.catalog.table import split_name
from flock.models.providers import DIRECT, Provider

_NO_KEY = "no-key"
"""Given an empty key, LiteLLM would look for one in the environment."""
_CLOUD_LOGINS = re.compile(r"(vertex_ai|sagemaker|watsonx).*|.*_copilot|chatgpt|gdc|gigachat|oci|sap")
"""LiteLLM signs these providers' requests with a login that it finds, whatever key it is given."""


def provider_of(name: str) -> tuple[str, Provider]:
    """The provider in a model's name, with the variables that configure its address."""
    prefix, _ = split_name(name)
    if prefix in ("text-completion-openai", "custom_openai", "aiohttp_openai"):
        prefix = "openai"
    variable = prefix.upper().replace("-", "_")
    keys = (f"{variable}_API_KEY", f"{variable}_KEY")
    return prefix, DIRECT.get(prefix) or Provider(keys, (f"{variable}_API_BASE", f"{variable}_BASE_URL"))


def is_elsewhere(name: str, address: str | None) -> bool:
    """Whether the address is neither the provider's own nor the one that the environment names for it."""
    if not address:
        return False
    _, provider = provider_of(name)
    configured = filter(None, [first_set(provider.base_variables), provider.default_base])
    return origin_of(address) not in map(origin_of, configured)


def key_for_litellm(litellm: Any, name: str, address: str | None, key: str | None, embeds: bool = False) -> str | None:
    """What to give LiteLLM as its `api_key`. Raises `Failure` if no key would keep a login from going elsewhere."""
    prefix, provider = provider_of(name)
    if "://" in name or is_elsewhere(name, address):  # As in huggingface/https://host.
        if _CLOUD_LOGINS.fullmatch(prefix):
            rule = f"your {prefix} login goes only to the address in {provider.base_variables[0]}"
            raise Failure(f"{rule}; set that, if this address should get it", affects_all=True)
        return key or _NO_KEY
    # For want of such a provider's own key, LiteLLM would send it OpenAI's.
    borrows = prefix in (*litellm.openai_compatible_providers, "mistral", "text-completion-inception")
    may_log_in = _CLOUD_LOGINS.fullmatch(prefix) or (prefix == "azure_ai" and not embeds)
    if not key and borrows and "OPENAI_API_KEY" in os.environ and not may_log_in:
        _, _, own, _ = litellm.get_llm_provider(name)
        return own or first_set(provider.key_variables) or _NO_KEY
    return key


def withheld(name: str, address: str | None, key: str | None, status: int | None) -> str:
    """What to add to an error that may come of a key which was kept back."""
    if status not in (401, 403) or key is not None or not is_elsewhere(name, address):
        return ""
    variable = provider_of(name)[1].base_variables[0]
    return f" (No key from the environment goes to this api_base: pass api_key, or set {variable} to that address.)"


def origin_of(address: str) -> tuple[str, str]:
    """The scheme, and the host with any port that is not the scheme's own."""
    try:
        parts = urlsplit(address)
    except ValueError:
        return "", address
    host = parts.netloc.rpartition("@")[2].lower()
    return parts.scheme, host.removesuffix(":443" if parts.scheme == "https" else ":80")


def first_set(variables: Iterable[str]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)
