"""Texts on their way to a model that does not chat pass `around_model` too, so that a hook that redacts sees them."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from flock.engine.declare.module import overrides
from flock.engine.llm.model_call import ModelCall
from flock.engine.run.effects import pay
from flock.engine.run.makers import Maker
from flock.errors import ModelError
from flock.limits import Priced
from flock.messages import Reply, Request, Usage, text_of


@dataclass
class HookedTexts(ModelCall):
    """Each text is a user's message. Whatever else a hook changes, such as the model, is meant for chats."""

    _maker: Maker
    _model: Priced
    _texts: Sequence[str]
    _work: Callable[..., Any]
    _result = None

    async def result(self) -> Any:
        self._active = self._maker.active
        request = Request([{"role": "user", "content": text} for text in self._texts], model=self._model)
        modules = (pair for pair in self._active.modules if pair[0] not in self._maker.inside)
        hooks = [pair for pair in modules if overrides(pair[1], "around_model")]
        await self._through(hooks, self._active.address.child(f"paid:{time.time_ns()}"), request)
        if self._result is None:
            raise ModelError("an around_model hook did not pass on one user's message for each text")
        return self._result

    async def _ask(self, address: Any, stream: Any, request: Request) -> Reply:
        texts = [text_of(message) for message in request.messages if message.get("role") == "user"]
        if len(texts) == len(self._texts):
            self._result = await pay(self._active, self._model, partial(self._work, texts))
        return Reply(usage=Usage())
