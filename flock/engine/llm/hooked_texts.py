"""Texts on their way to a model that does not chat pass `around_model` too, so that a hook that redacts sees them."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from flock.engine.declare.module import FlockModule, overrides
from flock.engine.llm.model_call import ModelCall
from flock.engine.run.effects import pay
from flock.engine.run.makers import Maker
from flock.errors import ModelError
from flock.limits import Priced
from flock.messages import Reply, Request, Usage, text_of


async def pay_for_texts(maker: Maker, model: Priced, texts: Sequence[str], work: Callable[..., Any]) -> Any:
    """The result of `work` for the texts as the hooks leave them."""
    call = _HookedTexts(maker, model, texts, lambda hooked: pay(maker.active, model, partial(work, hooked)))
    if (result := await call.result()) is None:
        raise ModelError("an around_model hook did not pass on one user's message for each text")
    return result


async def preview_texts(maker: Maker, model: Priced, texts: Sequence[str]) -> list[str]:
    """Each text as the hooks would leave it if it were sent by itself. It is empty if they would hold it back."""

    async def unsent(hooked: list[str]) -> str:
        return hooked[0]

    if not _hooks_around(maker):
        return list(texts)
    return [await _HookedTexts(maker, model, [text], unsent).result() or "" for text in texts]


def _hooks_around(maker: Maker) -> list[tuple[str, FlockModule]]:
    outer = (pair for pair in maker.active.modules if pair[0] not in maker.inside)
    return [pair for pair in outer if overrides(pair[1], "around_model")]


@dataclass
class _HookedTexts(ModelCall):
    """Each text is a user's message. Whatever else a hook changes, such as the model, is meant for chats."""

    _maker: Maker
    _model: Priced
    _texts: Sequence[str]
    _work: Callable[[list[str]], Awaitable[Any]]
    _result = None

    async def result(self) -> Any:
        self._active = self._maker.active
        request = Request([{"role": "user", "content": text} for text in self._texts], model=self._model)
        await self._through(_hooks_around(self._maker), self._active.address.child(f"paid:{time.time_ns()}"), request)
        return self._result

    async def _ask(self, address: Any, stream: Any, request: Request) -> Reply:
        texts = [text_of(message) for message in request.messages if message.get("role") == "user"]
        if len(texts) == len(self._texts):
            self._result = await self._work(texts)
        return Reply(usage=Usage())
