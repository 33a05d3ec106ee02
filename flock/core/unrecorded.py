"""The recorder of a run that has no journal. It only holds on to what happens, in case the run should pause."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.signature import Signature
from flock.engine.run.scope import Scope
from flock.errors import JournalError
from flock.messages import Usage
from flock.results import Effect, Failure, Run, Step

if TYPE_CHECKING:
    from flock.journal.recorder import Recorder


class HeldRecords:
    __slots__ = ("_begin", "_held")
    counts_together = False

    def __init__(self, begin: Callable[[], Awaitable[Recorder]]) -> None:
        self._begin = begin
        self._held: list[Any] = []
        """The run's own steps and the effects as they are. All else is a recorder's method and its arguments."""

    def add_step(self, scope: Scope, step: Step) -> None:
        self._held.append(("add_step", scope, step) if scope.caller else step)

    def add_effect(self, effect: Effect) -> None:
        self._held.append(effect)

    def add_failure(self, failure: Failure) -> None:
        self._held.append(("add_failure", failure))

    def same_inputs(self, address: str, signature: Signature, inputs: Any) -> Any:
        self._held.append(("same_inputs", address, signature, inputs))
        return inputs

    def end(self, run: Run, error: BaseException | None) -> Awaitable[None] | None:
        held, begin = self._held, self._begin
        self._held = []
        del self._begin  # It refers to the run, which would then wait for the garbage collector.
        return _record(begin, held, run, error) if run.status == "paused" else None

    def digest(self, request: Any) -> str:
        from flock.journal.records import any_digest

        return any_digest(request)

    def find_step(self, scope: Scope, agent: AnyAgent) -> None:
        return None

    def find_effect(self, wanted: Effect) -> None:
        return None

    def find_failure(self, address: str) -> None:
        return None

    def find_question(self, address: str) -> None:
        return None

    def has_tool_call(self, address: str) -> bool:
        return False

    def require_used(self, address: str, maker: str | None = None) -> None:
        return None

    def shared_address(self, slot: str, request: Any) -> None:
        return None

    def spent_under(self, address: str) -> Usage:
        return Usage()

    def commit(self, *, may_wait: bool = False) -> None:
        return None

    async def secure(self) -> None:
        return None


async def _record(begin: Callable[[], Awaitable[Recorder]], held: list[Any], run: Run, error: Any) -> None:
    recorder = await begin()
    try:
        for record in held:
            if isinstance(record, Step):
                recorder.add_step(recorder.scope, record)
            elif isinstance(record, Effect):
                recorder.add_effect(record)
            else:
                getattr(recorder, record[0])(*record[1:])
    except JournalError as failure:
        run.status, failure.run = "failed", run
        await recorder.end(run, failure)
        raise
    await recorder.end(run, error)
