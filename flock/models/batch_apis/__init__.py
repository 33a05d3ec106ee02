"""The providers' batch APIs, one a file. They carry the bodies that `wire/` writes, and know nothing of runs."""

from collections.abc import Iterable

from yarl import URL

from flock.models.batch_apis.anthropic import AnthropicBatches
from flock.models.batch_apis.base import BatchApi, Open
from flock.models.batch_apis.openai import OpenAIBatches
from flock.models.providers import Target
from flock.models.wire import Wire


def api_for(target: Target, wire: Wire, url: URL, open: Open, secrets: Iterable[str | None]) -> BatchApi:
    """The one that stands in for live requests to `url`."""
    kind = AnthropicBatches if target.provider == "anthropic" else OpenAIBatches
    return kind(target, wire, url, open, secrets)
