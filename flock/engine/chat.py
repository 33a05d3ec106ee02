"""What the engine needs from a model. `flock.models` provides it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Message = dict[str, Any]
"""A chat message in OpenAI's shape: `role`, `content` (text or parts), `tool_calls`, `tool_call_id`."""

DIGEST_ONLY = "flock_digest_only"
"""Set on a text part, such as a whole document, that the journal should keep only a digest of."""

JsonSchema = dict[str, Any]
OnText = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Usage:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    """In US dollars; None once a model with no known price has answered."""
    cached_tokens: int = 0
    """The share of `input_tokens` that the provider served from its prompt cache."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.cached_tokens + other.cached_tokens,
        )


@dataclass(frozen=True, eq=False)
class Schema:
    """A JSON schema, compared by identity so that a model can remember what it derives from one."""

    name: str
    json: JsonSchema
    description: str = ""


@dataclass(slots=True)
class Request:
    messages: Sequence[Message]
    schema: Schema | None = None
    """The object that the reply must be."""
    tools: Sequence[Schema] = ()
    """The functions on offer: each one's name, parameters and description."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Parameters such as `temperature`, which override the model's own for this call."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be valid JSON."""


@dataclass(slots=True)
class Reply:
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    refusal: str | None = None
    truncated: bool = False
    """True if the token limit cut the reply off."""
    usage: Usage = Usage(calls=1)
    model: str = ""
    """The model that answered, which may be a fallback."""
    logprobs: Sequence[Mapping[str, Any]] = ()
    """One entry a token, in OpenAI's shape, if the `logprobs` setting asked for them."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    """Keys that the provider wants back in the assistant's message, such as thinking blocks."""
    parsed: Any = None
    """The validated value, when `context.complete` was given a schema."""


class ChatModel(Protocol):
    name: str

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Answer one request, streaming only if `on_text` is given. Raises `ModelError`."""

    def context_tokens(self) -> int:
        """How many tokens a request and its reply may have together."""

    def has_price(self) -> bool:
        """Whether every reply's cost will be known, from fallbacks too."""

    def identity(self) -> Mapping[str, Any]:
        """The JSON values that decide what the model answers, for the step cache. Never a key."""
