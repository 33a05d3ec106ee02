"""One reply on its way in, as events."""

from __future__ import annotations

import asyncio
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from pydantic_core import from_json

from flock import events
from flock.address import Address
from flock.common.values import as_dict
from flock.engine.declare.module import RESULT_HOOKS, FlockModule, may_change
from flock.engine.declare.signature import Signature
from flock.engine.run.makers import named
from flock.engine.run.pause import Paused
from flock.errors import FlockError
from flock.limits import Budget
from flock.messages import CallObserver, Reply, Usage

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.run.active_step import ActiveStep

# A reply is parsed or checked from its start each time. Doing so less often as it grows keeps the work linear.
_GROWTH = 1.05
_SENTENCE_END = re.compile(r"[.!?؟।]\s|[\n。！？]")
_ONE_CALL = Usage(calls=1)


class BudgetObserver(CallObserver):
    """Stops a request that has waited in a queue while others spent the budget."""

    __slots__ = ("_budget", "usage_if_cut_off")

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.usage_if_cut_off = _ONE_CALL

    def cut_off(self, usage: Usage) -> None:
        self.usage_if_cut_off = usage

    def sending(self) -> None:
        self._budget.require_unspent()


class ReplyStream(BudgetObserver):
    """Tells a run's listeners of one attempt at a reply."""

    __slots__ = ("_is_answer", "_length", "_outputs", "_parse_at", "_pieces", "_run", "_where")

    def __init__(self, active: ActiveStep, address: Address, is_answer: bool, outputs: Signature | None) -> None:
        super().__init__(active.scope.budget)
        self._run = active.scope.run
        self._is_answer = is_answer
        self._outputs = outputs
        self._where = self._run.id, address, active.agent.name
        self._pieces: list[str] = []
        self._length = 0
        self._parse_at = 0.0

    def text(self, text: str) -> None:
        self._pieces.append(text)
        self._run.emit(events.TextDelta(*self._where, text, self._is_answer))
        if self._outputs is not None:
            self._length += len(text)
            if self._length > self._parse_at:
                self._parse_at = self._length * _GROWTH
                self._emit_partial()

    def reasoning(self, text: str) -> None:
        self._run.emit(events.ReasoningDelta(*self._where, text))

    def discarded(self, reason: Literal["retry", "tool_call"] = "retry") -> None:
        if self._pieces:
            self._pieces = []
            self._length = 0
            self._parse_at = 0.0
            self._run.emit(events.Discarded(*self._where, reason))

    async def catch_up(self, reply: Reply) -> None:
        """The reply may be the cache's, or one that a hook has changed."""
        if reply.text != "".join(self._pieces):
            self.discarded()
            if reply.text:
                self.text(reply.text)

    def accept(self, reply: Reply) -> None:
        if reply.parsed is not None and self._outputs is not None:
            self._run.emit(events.Partial(*self._where, dict(as_dict(reply.parsed))))

    def _emit_partial(self) -> None:
        assert self._outputs is not None
        self._pieces = [text := "".join(self._pieces)]
        with suppress(ValueError):
            if (start := text.find("{")) >= 0:
                value = from_json(text[start:].encode(errors="ignore"), allow_partial="trailing-strings")
                if self._outputs.for_prompt is not self._outputs:
                    value = next(iter(value.values()), None)
                if value and isinstance(value, dict):
                    self._run.emit(events.Partial(*self._where, value))


class GuardedStream(ReplyStream):
    """Releases an answer a sentence at a time, once all of it so far has passed the output guards."""

    def __init__(self, active: ActiveStep, address: Address) -> None:
        super().__init__(active, address, is_answer=True, outputs=None)
        self._active = active
        self._sentence_ends: deque[int] = deque()
        self._released = 0
        self._checking: asyncio.Future[None] | None = None

    def text(self, text: str) -> None:
        before = self._pieces[-1][-1:] if self._pieces else ""
        for match in _SENTENCE_END.finditer(before + text):
            if (end := self._length - len(before) + match.end()) > self._parse_at:
                self._sentence_ends.append(end)
                self._parse_at = end * _GROWTH
        self._pieces.append(text)
        self._length += len(text)
        if self._sentence_ends and (self._checking is None or self._checking.done()):
            self._checking = asyncio.ensure_future(self._release())

    def reasoning(self, text: str) -> None:
        """No guard sees it."""

    def discarded(self, reason: Literal["retry", "tool_call"] = "retry") -> None:
        if self._checking:
            self._checking.cancel()
        self._sentence_ends.clear()
        self._released = 0
        self._checking = None
        super().discarded(reason)

    async def catch_up(self, reply: Reply) -> None:
        await super().catch_up(reply)
        if self._checking:
            await self._checking

    async def _release(self) -> None:
        from flock.engine.run.context import FlockContext  # It asks models through this module.

        active = self._active
        (output,) = active.agent.output_signature.fields
        while self._sentence_ends:
            so_far = "".join(self._pieces)[: self._sentence_ends.popleft()]
            with suppress(FlockError, Paused):  # It is held back. The check of the whole answer decides.
                for name, guard in named(active.scope.guards):
                    await guard.check_output({output: so_far}, FlockContext(active, name))
                self._run.emit(events.TextDelta(*self._where, so_far[self._released :], is_answer=True))
                self._released = len(so_far)


def stream_of(active: ActiveStep, address: Address, is_answer: bool, outputs: Signature | None) -> ReplyStream | None:
    if active.scope.run.streams_text:
        return ReplyStream(active, address, is_answer, outputs)
    is_prose = is_answer and outputs is None and len(active.agent.output_signature.fields) == 1
    is_final = is_prose and has_last_word(active.agent, active.scope.definition.modules)
    return GuardedStream(active, address) if is_final else None


def has_last_word(agent: AnyAgent, modules: Sequence[FlockModule]) -> bool:
    """Whether what its model answers is the run's answer: no code, hook or router could change or follow it."""
    from flock.engine.llm.evaluator import DeclarativeEvaluator

    is_plain = agent.model_backed and type(agent.evaluator).evaluate is DeclarativeEvaluator.evaluate
    is_checked = any(may_change(module, *RESULT_HOOKS) for module in (*modules, *agent.modules))
    return is_plain and not (is_checked or agent.handoff_router)
