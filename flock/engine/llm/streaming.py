"""One reply on its way in, as events."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from pydantic_core import from_json

from flock.address import Address
from flock.common.values import as_dict
from flock.engine.declare.signature import Signature
from flock.events import Discarded, Partial, ReasoningDelta, TextDelta
from flock.limits import Budget
from flock.messages import CallObserver, Reply, Usage

if TYPE_CHECKING:
    from flock.engine.run.active_step import ActiveStep

# Each partial value is parsed from the start, so they come less often as the reply grows, which keeps the work linear.
_GROWTH = 1.05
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
        self._run, self._is_answer, self._outputs = active.scope.run, is_answer, outputs
        self._where = self._run.id, address, active.agent.name
        self._pieces: list[str] = []
        self._length, self._parse_at = 0, 0.0

    def text(self, text: str) -> None:
        self._pieces.append(text)
        self._run.emit(TextDelta(*self._where, text, self._is_answer))
        if self._outputs is not None:
            self._length += len(text)
            if self._length > self._parse_at:
                self._parse_at = self._length * _GROWTH
                self._emit_partial()

    def reasoning(self, text: str) -> None:
        self._run.emit(ReasoningDelta(*self._where, text))

    def discarded(self, reason: Literal["retry", "tool_call"] = "retry") -> None:
        if self._pieces:
            self._pieces, self._length, self._parse_at = [], 0, 0.0
            self._run.emit(Discarded(*self._where, reason))

    def catch_up(self, reply: Reply) -> None:
        """The reply may be the cache's, or one that a hook has changed."""
        if reply.text != "".join(self._pieces):
            self.discarded()
            if reply.text:
                self.text(reply.text)

    def accept(self, reply: Reply) -> None:
        if reply.parsed is not None and self._outputs is not None:
            self._run.emit(Partial(*self._where, dict(as_dict(reply.parsed))))

    def _emit_partial(self) -> None:
        assert self._outputs is not None
        self._pieces = [text := "".join(self._pieces)]
        with suppress(ValueError):
            if (start := text.find("{")) >= 0:
                value = from_json(text[start:].encode(errors="ignore"), allow_partial="trailing-strings")
                if self._outputs.for_prompt is not self._outputs:
                    value = next(iter(value.values()), None)
                if value and isinstance(value, dict):
                    self._run.emit(Partial(*self._where, value))
