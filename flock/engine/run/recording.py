"""What the engine needs from a journal: somewhere to write, and on a resume, what was written before."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from flock import events
from flock.address import Address
from flock.engine.declare.signature import Signature
from flock.engine.run.identity import Call, key_of
from flock.errors import Failure
from flock.messages import Usage
from flock.results import Effect, Question, Run, Step

if TYPE_CHECKING:
    from flock.engine.run.makers import Maker
    from flock.engine.run.scope import Items, Scope


MESSAGE = ""
"""The name of the signals that are messages for a run's model."""


@dataclass(frozen=True)
class Signal:
    """Something that was sent to a run."""

    name: str
    key: str
    """A second signal with the same name and key does not count."""
    value: Any
    sent: float
    is_untrusted: bool = False
    """True if it came through a webhook."""
    spent: Sequence[Any] = ()
    """Of a message with no text: the fields of the `Usage` that it took the guards to check another."""

    @property
    def id(self) -> str:
        return key_of(self.name, self.key)


class Inbox(Protocol):
    """The signals that have been sent to one run."""

    needs_a_pause: bool
    """True if it has a signal only for a wait that has paused the run."""

    async def take(self, name: str, address: Address, sent_by: float = math.inf) -> Signal | None:
        """The oldest of that name that has not been taken, for the wait at this address."""


class Recorder(Protocol):
    """Takes down what happens in one run."""

    def add_call(self, address: Address, maker: str, call: Call, after: float | None) -> None:
        """A call has been made, `after` so many seconds of its maker's work; with None, as one item of several."""

    def add_step(self, scope: Scope, step: Step) -> None: ...

    def add_session_value(self, maker: Maker, name: str, value: Any, *, is_write: bool) -> None: ...

    def add_effect(self, effect: Effect) -> None: ...

    def add_returned(self, returned: events.ToolReturned) -> None:
        """What a tool's caller was told, where hooks stand between the two."""

    def add_failure(self, address: Address, failure: Failure) -> None:
        """A call failed, and its step went on."""

    def add_wait(self, question: Question) -> None:
        """A timer has begun. It is due at the same time on every resume."""

    def add_receipt(self, address: Address, signal: Signal, text: str) -> None:
        """A signal has been taken. `text` is the message, or says why the signal could not be used."""

    def add_inputs(self, address: Address, signature: Signature, inputs: Any) -> None:
        """A step's validated inputs, some of whose defaults would differ if they were made again."""

    def commit(self, *, is_urgent: bool = False) -> Awaitable[None] | None:
        """Store what was added, and give what to await for that, if anything.

        With `is_urgent` it must then survive a crash, even where that costs a round trip.
        """


class Ending(Protocol):
    """Records how a run ended or paused, and gives what to await for that, if anything."""

    def __call__(self, run: Run, error: BaseException | None) -> Awaitable[None] | None: ...


class Replay(Protocol):
    """What a run had recorded before it was resumed. It raises `ResumeError` where the run no longer fits that."""

    may_cut_inputs: bool
    """False if its prompts were recorded whole, and must be asked for so again."""
    forked: dict[str, dict[str, Any]]
    """The values that a fork has set before steps of called agents, by their addresses."""
    waiting: dict[str, Any]
    """What its fan-outs knew when the run last paused, if that was in this process and with this flock."""

    @property
    def may_be_refused(self) -> bool:
        """Whether something is on record that the run has yet to account for."""

    # Finding a call's address.

    def has_calls(self, maker: Maker) -> bool: ...

    def claim(self, maker: Maker, call: Call, address: Address, *, only_there: bool = False) -> Address | None:
        """Where the first equal call of this maker's is on record that has not been claimed yet."""

    def claim_again(self, items: Items, entered: Iterable[Address]) -> None:
        """A fan-out is known to have the same calls as on record. Only some of them are gone into."""

    def free_address(self, address: Address, call: Call) -> Address:
        """That address, or if something is on record there, one beside it."""

    def free_place(self, address: Address) -> Address:
        """The same for an address that several calls lie under."""

    def as_counted(self, maker: Maker, address: Address) -> Address:
        """A maker's next address as the release that began the run would have counted it."""

    async def wait_for_turn(self, maker: Maker, address: Address) -> None:
        """Wait for the calls that ended while this one was under way."""

    def end_turn(self, address: Address) -> None: ...

    # What is on record at an address.

    def find_step(self, scope: Scope) -> Step | None: ...

    def find_effect(self, wanted: Effect) -> Effect | None: ...

    def has_result(self, wanted: Effect) -> bool: ...

    def find_failure(self, address: Address) -> Failure | None: ...

    def find_question(self, address: Address) -> Question | None: ...

    def find_messages(self, address: Address) -> list[str]:
        """Those that were sent to the run, and taken there."""

    def has_record(self, address: Address) -> bool: ...

    def arrivals(self, step: Address) -> Sequence[str]:
        """If a whole run is played back, the agents that this step called and that ended, in the order they did."""

    def has_reply(self, maker: Maker) -> bool:
        """Whether the next reply of an agent's loop is on record."""

    def was_shown_whole(self, question: Address) -> bool:
        """False if an earlier release asked it without a tool's default arguments."""

    def tool_calls_at(self, address: Address) -> dict[Address, tuple[str, Mapping[str, Any] | None]]:
        """Those that hooks made of one, each with its tool, and its arguments unless it has only been asked about."""

    def has_returned(self, address: Address) -> bool:
        """Whether a tool's caller has been given its result."""

    def find_inputs(self, address: Address, signature: Signature, inputs: Any) -> Any | None:
        """The step's inputs with the defaults that were made the first time."""

    def find_session_value(self, maker: Maker, name: str, *, is_write: bool) -> Any:
        """What this maker's next read or write of it had, or `MISSING`."""

    def has_tool_call(self, address: Address) -> bool:
        """Whether a tool was called there, or a person was asked about one."""

    def work_under(self, address: Address) -> tuple[list[Effect], list[Step]]:
        """What a call did that is not gone through again: its effects, and the steps of the agents that it called."""

    def acts_under(self, address: Address, listed: Iterable[Effect]) -> list[Effect]:
        """The calls on record there that have acted or may have, apart from those `listed`."""

    def origins_under(self, address: Address) -> list[str]:
        """The calls of steps that were given up which its tool calls have stood for."""

    def spent_under(self, address: Address) -> Usage: ...

    # Accounting for it.

    def refuse(self, what: str) -> NoReturn: ...

    async def require_accounted(self, maker: Maker) -> None:
        """Before something new acts: raise unless this maker and those around it have met their acting calls again."""

    def require_not_refused(self) -> None:
        """Raise again what has refused this resume, which a step's code may have caught."""

    def require_caught_up(self, maker: Maker, error: Exception) -> None:
        """Its step has failed. Nobody may handle that while it has recorded acts or answers still to come back to."""

    def require_used(self, address: Address, maker: str | None = None) -> None:
        """At a step's end: raise unless each of its acting calls, or each of that maker's, has been met again."""

    async def replaced_question(self, maker: Maker) -> Question | None:
        """The question that this maker's new one stands in place of, if it no longer asks one that it did."""

    def finish_step(self, scope: Scope, step: Step) -> None:
        """Raise unless the step has accounted for its records, and for the answers that it was given."""
