"""What Flock sends a model and gets back, and the interface that a model has."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol

from typing_extensions import TypeVar

__all__ = [
    "CallObserver",
    "ChatModel",
    "JsonSchema",
    "LeftOut",
    "Message",
    "ModelChoice",
    "OnText",
    "Reply",
    "Request",
    "Schema",
    "ToolCall",
    "ToolRequest",
    "Usage",
]

Message = dict[str, Any]
"""A chat message in OpenAI's shape: `role`, `content` (text or parts), `tool_calls`, `tool_call_id`."""

DIGEST_ONLY = "flock_digest_only"
"""Set on a text part, such as a whole document, that the journal should keep only a digest of."""

CHANGING = "flock_changing"
"""Set on a prompt's last message if that is no part of the conversation, and will not be in the next prompt."""

JsonSchema = dict[str, Any]
OnText = Callable[[str], None]
Parsed = TypeVar("Parsed", default=Any)


@dataclass(frozen=True, slots=True)
class Usage:
    """The calls, tokens and dollars that some work took."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    """In US dollars; None once a model with no known price has answered."""
    cached_tokens: int = 0
    """The share of `input_tokens` that the provider served from its prompt cache."""

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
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
    """A named JSON schema. It is compared by identity, so that a model can remember what it derives from one."""

    name: str
    json: JsonSchema
    description: str = ""


class CallObserver:
    """What a model tells the run while it works on a request. This base class ignores it all."""

    __slots__ = ()

    def sending(self) -> None:
        """The request is about to leave, after any wait. Raises `LimitError` if the budget is spent by now."""

    def cut_off(self, usage: Usage) -> None:
        """What the request has probably cost, should it end by being cancelled. By default it counts as a call."""

    def reasoning(self, text: str) -> None:
        """A piece of the model's reasoning has arrived in a stream."""

    def discarded(self) -> None:
        """The text streamed so far is void, and the reply starts again."""


class LeftOut(Protocol):
    """The older part of a conversation, which a request no longer shows whole."""

    @property
    def end(self) -> Sequence[int]:
        """Where that part ends. It is plain data, and means the same place in later turns."""

    def messages(self, after: Sequence[int] = ()) -> list[Message]:
        """Its messages in full, from an earlier `end` on."""


@dataclass(slots=True)
class Request:
    """One question to a model. Change it with `dataclasses.replace`."""

    messages: Sequence[Message]
    schema: Schema | None = None
    """The object that the reply must be."""
    tools: Sequence[Schema] = ()
    """The functions on offer: each one's name, parameters and description."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Parameters such as `temperature`, which override the model's own for this call."""
    model: Any = field(default=None, compare=False)
    """The model that will be asked. A hook may put another, or its name, in its place."""
    observer: CallObserver = field(default=CallObserver(), compare=False, repr=False)
    template: Any = field(default=None, compare=False, repr=False)
    """What the prompt was made from before values were filled in, as plain data; None if that is not known."""
    parse: Callable[[str], Any] | None = field(default=None, compare=False, repr=False)
    """With a schema: gives the validated value in a reply's text, or raises `ValueError`."""
    left_out: LeftOut | None = field(default=None, compare=False, repr=False)
    """Set if older messages were shortened or dropped to make the prompt fit."""
    attempt: int = field(default=0, compare=False, repr=False)
    """How many invalid replies came before. The messages then end in the last one's correction."""
    changing: int = field(default=0, compare=False, repr=False)
    """How many of the last messages the next request will not have, so that a provider need not cache them."""
    defer: Callable[..., Reply | None] | None = field(default=None, compare=False, repr=False)
    """Set by a deferred batch. It takes the place of the HTTP request, unless it gives None."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's wish to call a tool."""

    id: str
    name: str
    arguments: str
    """As the model wrote them, which need not be valid JSON."""


@dataclass(slots=True)
class ToolRequest:
    """A tool call that is about to run, as `around_tool` sees it. Change it with `dataclasses.replace`."""

    name: str
    arguments: dict[str, Any]
    """Validated, with the defaults filled in."""


@dataclass(slots=True)
class Reply(Generic[Parsed]):
    """A model's answer to one request."""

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
    """Keys that the provider wants back in the assistant's message, such as thinking blocks. Plain JSON."""
    parsed: Parsed = None  # type: ignore[assignment]
    """The validated value, when `context.complete` was given a schema."""


class ChatModel(Protocol):
    """Anything that answers requests. `flock.testing.ModelTests` checks one of your own."""

    name: str

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Answer one request, streaming only if `on_text` is given. Raises `ModelError`."""

    def context_tokens(self) -> int:
        """How many tokens a request and its reply may have together."""

    def has_price(self) -> bool:
        """Whether every reply's cost will be known, from fallbacks too."""

    def identity(self) -> Mapping[str, Any]:
        """The JSON values that decide what the model answers, for the step cache. Never a key."""


def text_of(message: Message) -> str:
    """A message's text, without its attachments."""
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


ModelChoice = str | ChatModel | None
"""A model, its name, or None for the default."""


def said_in(reply: Reply) -> dict[str, Any]:
    """A reply as plain data, without its usage and its empty parts."""
    said = {
        "text": reply.text,
        "tool_calls": [[call.id, call.name, call.arguments] for call in reply.tool_calls],
        "refusal": reply.refusal,
        "truncated": reply.truncated,
        "model": reply.model,
        "logprobs": list(reply.logprobs),
        "extra": dict(reply.extra),
    }
    return {name: value for name, value in said.items() if value}


def reply_from(said: Mapping[str, Any], usage: Usage) -> Reply:
    """The reverse of `said_in`."""
    calls = tuple(ToolCall(*call) for call in said.get("tool_calls", ()))
    return Reply(**{**said, "tool_calls": calls}, usage=usage)
