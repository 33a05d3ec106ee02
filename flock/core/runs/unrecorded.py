"""The recorder of a run that has no journal. It only holds on to what happens, in case the run should pause."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from flock import events
from flock.address import Address
from flock.engine.declare.signature import Signature
from flock.engine.run.identity import Call
from flock.engine.run.makers import Maker
from flock.engine.run.recording import Signal
from flock.engine.run.scope import Scope
from flock.errors import Failure, JournalError
from flock.results import Effect, Question, Run, Step

if TYPE_CHECKING:
    from flock.journal.write.journal_recorder import JournalRecorder

Begin = Callable[[], Awaitable["JournalRecorder"]]


class HeldRecords:
    __slots__ = ("_begin", "_held")

    def __init__(self, begin: Begin) -> None:
        self._begin = begin
        self._held: list[Any] = []
        """The run's own steps and the effects as they are. All else is a call to make on a recorder."""

    def add_call(self, address: Address, maker: str, call: Call, after: float | None) -> None:
        self._held.append(methodcaller("add_call", address, maker, call, after))

    def add_session_value(self, maker: Maker, name: str, value: Any, *, is_write: bool) -> None:
        self._held.append(methodcaller("add_session_value", maker, name, value, is_write=is_write))

    def add_step(self, scope: Scope, step: Step) -> None:
        self._held.append(methodcaller("add_step", scope, step) if scope.caller else step)

    def add_effect(self, effect: Effect) -> None:
        self._held.append(effect)

    def add_returned(self, returned: events.ToolReturned) -> None:
        self._held.append(methodcaller("add_returned", returned))

    def add_failure(self, address: Address, failure: Failure) -> None:
        self._held.append(methodcaller("add_failure", address, failure))

    def add_wait(self, question: Question) -> None:
        self._held.append(methodcaller("add_wait", question))

    def add_receipt(self, address: Address, signal: Signal, text: str) -> None:
        self._held.append(methodcaller("add_receipt", address, signal, text))

    def add_inputs(self, address: Address, signature: Signature, inputs: Any) -> None:
        self._held.append(methodcaller("add_inputs", address, signature, inputs))

    def commit(self, *, is_urgent: bool = False) -> None:
        """What is held in memory is as safe as the run itself."""

    def end(self, run: Run, error: BaseException | None) -> Awaitable[None] | None:
        """A run that has paused is recorded after all, by the recorder that `begin` gives."""
        begin = self._begin
        held = self._held
        del self._begin  # Both refer back to the run, which would be left to the garbage collector.
        self._held = []
        return _record(begin, held, run, error) if run.status == "paused" else None


async def _record(begin: Begin, held: list[Any], run: Run, error: BaseException | None) -> None:
    recorder = await begin()
    try:
        for record in held:
            if isinstance(record, Step):
                recorder.add_step(recorder.scope, record)
                if storing := recorder.commit():  # A bulky step is only written here.
                    await storing
            elif isinstance(record, Effect):
                recorder.add_effect(record)
            else:
                record(recorder)
    except JournalError as failure:
        run.status = "failed"
        failure.run = run
        await recorder.end(run, failure)
        raise
    await recorder.end(run, error)
