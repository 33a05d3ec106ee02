"""Texts on their way to a model that does not chat pass `around_model` too, so that a hook that redacts sees them."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from flock.engine.declare.module import overrides
from flock.engine.llm.model_call import ModelCall
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.context import FlockContext
from flock.engine.run.effects import pay
from flock.engine.run.makers import Maker
from flock.engine.run.pause import Paused
from flock.engine.run.runtime import LocalRuntime
from flock.engine.run.scope import RunState, Scope
from flock.errors import LimitError, ModelError
from flock.limits import Budget, Limits, Priced
from flock.messages import Reply, Request, Usage, text_of


async def pay_for_texts(maker: Maker, model: Priced, texts: Sequence[str], work: Callable[..., Any]) -> Any:
    """The result of `work` for the texts as the hooks leave them."""
    call = _HookedTexts(maker, model, texts, lambda hooked: pay(maker.active, model, partial(work, hooked)))
    if (result := await call.result()) is None:
        raise ModelError("an around_model hook did not pass on one user's message for each text")
    return result


async def shared_texts(active: ActiveStep, model: Priced, texts: Sequence[str]) -> list[str]:
    """They pass the step's hooks in a run of their own, so that nothing of them gets into its run, or the reverse."""
    if not active.has_model_hooks:
        return list(texts)
    scope = Scope(RunState("", LocalRuntime()), active.scope.definition, Budget(Limits(max_calls=0)), {})
    apart = ActiveStep(scope, active.agent, scope.next_address, scope.variables)
    apart.modules = active.modules

    async def unsent(hooked: list[str]) -> str:
        return hooked[0]

    try:
        hooked = [await _SharedText(apart.maker(), model, [text], unsent).result() for text in texts]
    except (Exception, Paused, BaseExceptionGroup) as error:  # Its message may quote a text.
        why = "needs a run" if apart.read_context or isinstance(error, LimitError | Paused) else "failed"
        raise ModelError(f"an around_model hook {why} ({type(error).__name__})") from None
    if apart.read_context:  # It may redact only for some owners, and so have passed all.
        raise ModelError("an around_model hook looks at its run")
    if not all(hooked):
        raise ModelError("an around_model hook held a text back")
    return hooked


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
        modules = (pair for pair in self._active.modules if pair[0] not in self._maker.inside)
        hooks = [pair for pair in modules if overrides(pair[1], "around_model")]
        await self._through(hooks, self._active.address.child(f"paid:{time.time_ns()}"), request)
        return self._result

    async def _ask(self, address: Any, stream: Any, request: Request) -> Reply:
        texts = [text_of(message) for message in request.messages if message.get("role") == "user"]
        if len(texts) == len(self._texts):
            self._result = await self._work(texts)
        return Reply(usage=Usage())


class _SharedText(_HookedTexts):
    def _context(self, maker: Maker) -> FlockContext:
        return _WatchedContext(self._active, maker)


class _WatchedContext(FlockContext):
    """Notes a hook's every look at its run."""

    def _reading(self, what: str = "") -> ActiveStep:
        self._active.read_context = True
        return self._active

    @property
    def inputs(self) -> Mapping[str, Any]:
        return self._reading().inputs
