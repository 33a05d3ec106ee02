"""What the engine needs from a journal: somewhere to write, and on a resume, what was written before."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Protocol

from flock.address import Address
from flock.engine.declare.signature import Signature
from flock.errors import Failure
from flock.messages import Usage
from flock.results import Effect, Question, Run, Step

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.run.makers import Maker
    from flock.engine.run.scope import Scope


class Recorder(Protocol):
    """Takes down what happens in one run."""

    def add_step(self, scope: Scope, step: Step) -> None: ...

    def add_effect(self, effect: Effect) -> None: ...

    def add_failure(self, address: Address, failure: Failure) -> None:
        """A call failed, and its step went on."""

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
    """What a run had recorded before it was resumed. A record that does not fit the request raises `ResumeError`."""

    may_cut_inputs: bool
    """False if its prompts were recorded whole, and must be asked for so again."""

    @property
    def may_be_refused(self) -> bool:
        """Whether something is on record that the run has yet to ask for again."""

    def address_for(self, maker: Maker, address: Address, request: Any) -> Address:
        """Where a request that would now be made at `address` stands in this run."""

    def find_step(self, scope: Scope, agent: AnyAgent) -> Step | None: ...

    def find_effect(self, wanted: Effect) -> Effect | None: ...

    def find_failure(self, address: Address) -> Failure | None: ...

    def find_question(self, address: Address) -> Question | None:
        """What a person was asked there. Its `inputs` are empty if it is not known what they were shown."""

    def find_inputs(self, address: Address, signature: Signature, inputs: Any) -> Any | None:
        """The step's inputs with the defaults that were made the first time."""

    def has_tool_call(self, address: Address) -> bool:
        """Whether a tool was called there, or a person was asked about one."""

    def spent_under(self, address: Address) -> Usage:
        """What a call had used before the run was resumed."""

    def require_used(self, address: Address, maker: str | None = None) -> None:
        """Raise unless every tool call recorded under the address, or only each of that maker, has been met again."""

    def settle(self, address: Address) -> None:
        """The call there has ended anew, so nothing that is on record under it will be asked for."""

    def finish_step(self, scope: Scope, step: Step) -> None:
        """Raise unless the step has accounted for its records, and for the answers that it was given."""
