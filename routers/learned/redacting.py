"""Examples may be customers' messages, so a run's hooks see them before a hosted embedder does."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar

from flock.errors import ModelError, WiringError
from flock.extend import FlockRouter, current_context, require_free_to_send
from flock.models.embeddings import Embedder

_being_fitted: ContextVar[FlockRouter] = ContextVar("being_fitted")


async def hooked_examples(router: FlockRouter, embedder: Embedder, examples: Sequence[str]) -> dict[str, str]:
    """What is to be sent in place of each example. Outside a run there are no hooks."""
    if (context := current_context.get(None)) is None:
        require_free_to_send(embedder.name)
        return {}
    token = _being_fitted.set(router)
    try:
        hooked = await context.shared_texts(embedder, examples)
    except ModelError as error:
        fix = "Redact them yourself, and call its fit() before the first run."
        raise WiringError(f"A LearnedRouter's examples were not sent to its embedder, since {error}. {fix}") from None
    finally:
        _being_fitted.reset(token)
    return dict(zip(examples, hooked, strict=True))


def require_no_hook_of(router: FlockRouter) -> None:
    if _being_fitted.get(None) is router:
        raise WiringError("A hook cannot use the LearnedRouter whose examples it is shown.")
