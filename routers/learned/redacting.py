"""Examples may be customers' messages, so a run's hooks see them before a hosted embedder does."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextvars import Context, ContextVar

from flock.common.values import batches
from flock.errors import ModelError, WiringError
from flock.extend import FlockRouter, current_context, require_free_to_send
from flock.models.embeddings import Embedder

_KEPT_AT_ONCE = 8
_being_fitted: ContextVar[FlockRouter] = ContextVar("being_fitted")


async def add_hooked(hooked: dict[str, str], examples: Iterable[str], router: FlockRouter, embedder: Embedder) -> None:
    """Add what is to be sent in place of each example. If the run is cut off, the next goes on from there."""
    if (context := current_context.get(None)) is None:
        require_free_to_send(embedder.name)
        return
    blank = Context()  # The application's variables may belong to one caller, and all callers share the fit.
    blank.run(_being_fitted.set, router)

    async def pass_hooks() -> None:
        for batch in batches([text for text in examples if text not in hooked], _KEPT_AT_ONCE):
            hooked.update(zip(batch, await context.shared_texts(embedder, batch), strict=True))

    try:
        await asyncio.create_task(pass_hooks(), context=blank)
    except ModelError as error:
        fix = "Redact them yourself, and call its fit() before the first run."
        raise WiringError(f"A LearnedRouter's examples were not sent to its embedder, since {error}. {fix}") from None


def require_no_hook_of(router: FlockRouter) -> None:
    if _being_fitted.get(None) is router:
        raise WiringError("A hook cannot use the LearnedRouter whose examples it is shown.")
