"""Everything that enters or leaves a run passes its guards here."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

from flock.address import Address
from flock.common.values import as_json, as_text
from flock.engine.declare.field import MISSING
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.context import FlockContext
from flock.engine.run.makers import Maker, named
from flock.engine.run.pause import Paused
from flock.errors import GuardError
from flock.messages import Message


async def check_input(active: ActiveStep) -> None:
    """A run that is being answered was let in before it asked, so a rule that has changed since cannot strand it."""
    scope, guards = active.scope, named(active.scope.guards)
    askers = {Address(question).maker_in(active.address) for question in scope.run.answers}
    was_let_in = bool(askers - dict(guards).keys()) and not scope.caller
    forked = {} if scope.caller else {name: active.lookup(name) for name in scope.run.forked_in}
    for values in scope.run.replay.forked.values() if scope.run.replay and not scope.caller else ():
        forked |= values
    for name, guard in guards:
        with suppress(GuardError) if was_let_in else nullcontext():
            if scope.is_at_start:
                await guard.check_input(FlockContext(active, name))
            if forked:
                await guard.check_input(_AsInput(active, name, {**scope.input, **forked}))


async def check_answer(maker: Maker, answer: Mapping[str, Any]) -> None:
    """A customer's text is input too. An answer is the staff's if `by` names someone other than the run's owner."""
    run = maker.active.scope.run
    is_staffs = run.answered_by not in (None, run.owner)
    is_for_a_guard = maker.name in dict(named(maker.active.scope.guards))
    said = [as_text(value) for value in as_json(answer).values() if value and value is not True]
    if is_staffs or is_for_a_guard or not said:
        return
    for scope in dict.fromkeys(outer.active.scope for outer in maker.outwards()):
        values = dict(scope.input)
        if isinstance(values.get("message"), str):  # In a chat an answer is one more message.
            values["message"] = "\n\n".join(said)
        for name, guard in named(scope.guards):
            branch = maker.active.branch(maker.active.maker(name).next_place("answer"), maker)
            with suppress(Paused):  # A guard that asks people is for whole runs.
                await guard.check_input(_AsInput(branch, name, {**values, **answer}))


async def check_output(active: ActiveStep) -> None:
    scope, outputs = active.scope, active.outputs or {}
    others = {name: active.lookup(name) for name in (() if scope.caller else scope.run.also_returned)}
    leaving = {name: value for name, value in others.items() if value is not MISSING} | outputs
    for name, guard in named(scope.guards):
        await guard.check_output(leaving, FlockContext(active, name))


class _AsInput(FlockContext):
    """Shows a guard the run's input together with values that have come later."""

    def __init__(self, active: ActiveStep, name: str, values: Mapping[str, Any]) -> None:
        super().__init__(active, name)
        self._values = values

    @property
    def run_input(self) -> Mapping[str, Any]:
        return self._values

    @property
    def given_messages(self) -> list[Message]:
        return []
