"""The base of models that are made of other models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from flock.errors import ModelError
from flock.messages import ChatModel, OnText, Reply, Request

if TYPE_CHECKING:
    from flock.engine.run.context import FlockContext


class AskInner(Protocol):
    """Asks the request's model. With `streams`, the run's listeners hear the reply as it is written."""

    def __call__(self, request: Request, *, streams: bool = False) -> Awaitable[Reply]: ...


class CompositeModel(ABC):
    """A model that answers by asking other models. It goes wherever a model does.

    Each inner call is recorded, counted and cached by itself.
    """

    name: str

    @property
    @abstractmethod
    def models(self) -> Sequence[ChatModel]:
        """The models that it may ask."""

    @abstractmethod
    async def respond(self, request: Request, ask: AskInner, context: FlockContext) -> Reply:
        """Answer one request. `await ask(replace(request, model=...))` asks another model.

        `context.agent` and `context.asker` say who wants the answer, and `context.store` keeps what is learnt. It runs
        again on a resume, and must then ask the same in the same order: make choices inside `context.recorded`.
        """

    async def may_reuse(self, request: Request, context: FlockContext) -> bool:
        """Whether the reply that the step cache holds for this request still stands. If not, it responds anew."""
        return True

    def max_calls(self) -> int | None:
        """The most calls that one request can take; by default, one to each model."""
        counts = [model.max_calls() if isinstance(model, CompositeModel) else 1 for model in self.models]
        return None if None in counts else sum(filter(None, counts))

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """It needs a run to record its calls in, so this raises."""
        raise ModelError(f"{self.name} answers only inside a run. Ask it through a flock, or `context.complete`.")

    def context_tokens(self) -> int:
        """That of the smallest of its models."""
        return min(model.context_tokens() for model in self.models)

    def knows_context(self) -> bool:
        """Whether no model's context size is only assumed."""
        return all(map(knows_context, self.models))

    def has_price(self) -> bool:
        """Whether all its models have one."""
        return all(model.has_price() for model in self.models)

    def identity(self) -> Mapping[str, Any]:
        """Its name, and what decides its models' answers."""
        return {"name": self.name, "models": [dict(model.identity()) for model in self.models]}


def knows_context(model: ChatModel) -> bool:
    return bool(getattr(model, "knows_context", lambda: True)())
