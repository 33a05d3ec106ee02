"""Running agents from inside a step: one in a scope of its own, or many side by side."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from flock.address import Address
from flock.engine.declare.definition import Definition
from flock.engine.run.effects import surviving
from flock.engine.run.makers import Maker
from flock.engine.run.pause import Paused
from flock.engine.run.scheduler import advance_in_time
from flock.engine.run.scope import Scope
from flock.errors import FlockError, LimitError, ends_the_step
from flock.handoff import name_of
from flock.limits import Budget
from flock.results import Result, finished_outputs, status_after

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent

T = TypeVar("T")


def call(
    maker: Maker,
    agent: str | AnyAgent,
    inputs: Mapping[str, Any],
    address: Address | None = None,
    nested: Definition | None = None,
) -> Coroutine[Any, Any, Result]:
    """Re-enter the loop at `agent`, in the caller's flock or in a `nested` one with its own limits."""
    place = address or maker.next_address([name_of(agent), *inputs.items()])
    return surviving(maker.active, place, _call, maker, agent, inputs, place, nested)


async def _call(
    maker: Maker, agent: str | AnyAgent, inputs: Mapping[str, Any], address: Address, nested: Definition | None
) -> Result:
    active = maker.active
    definition, budget, seconds = active.scope.definition, active.scope.budget, None
    if nested:
        definition, seconds = nested.inside(definition), nested.limits.max_time
        budget = Budget(nested.limits, f"flock {nested.name!r}", budget)
        if replay := active.scope.run.replay:
            budget.usage = replay.spent_under(address)
    if not isinstance(agent, str):
        definition, agent = definition.including(agent), agent.name
    scope = Scope(active.scope.run, definition, budget, inputs, active, address)
    scope.is_exact = maker.is_code
    try:
        return Result(scope.snapshot(await advance_in_time(scope, agent, seconds)))
    except FlockError as error:
        error.run = scope.snapshot(status_after(error))
        upcoming = scope.steps[-1].hand_off.next_agent if scope.steps else agent
        error.failed_in += ((scope.next_address, upcoming, inputs),)
        raise
    finally:
        active.children.extend(scope.steps)


def call_all(
    maker: Maker,
    wanted: Sequence[tuple[str | AnyAgent, Mapping[str, Any]]],
    concurrency: int | None,
    keep_going: bool,
    place: Callable[[int], str] | None,
) -> Awaitable[Sequence[Result | FlockError]]:
    active = maker.active
    address = maker.next_address(active.agent.name)

    async def item(index: int) -> Result | FlockError:
        try:
            finished_outputs(result := await call(maker, *wanted[index], address.child(index)))
        except FlockError as error:
            if keep_going and not ends_the_step(error):
                active.record_failures()
                return error
            if place:
                error.args = (f"{place(index)}: {error}",)
            raise
        return result

    return active.scope.run.runtime.spread(active, address, len(wanted), item, concurrency)


async def fan_out(count: int, job: Callable[[int], Awaitable[T]], concurrency: int | None = None) -> Sequence[T]:
    """The results of `job(0)` to `job(count - 1)`, in that order.

    An error cancels the other jobs. A limit lets those in flight finish, so that what they paid for is
    recorded. A pause lets all the others finish, so that the run asks its questions together.
    """
    results: list[Any] = [None] * count
    pauses: dict[int, Paused] = {}
    errors: list[BaseException] = []
    indexes = iter(range(count))

    async def work() -> None:
        while not errors and (index := next(indexes, None)) is not None:
            try:
                results[index] = await job(index)
            except Paused as pause:
                pauses[index] = pause
            except LimitError as error:
                errors.append(error)
            except BaseException as error:
                if not isinstance(error, asyncio.CancelledError) or not errors:
                    errors.append(error)
                    for worker in workers:
                        if worker is not asyncio.current_task():
                            worker.cancel()

    async with asyncio.TaskGroup() as group:
        workers = [group.create_task(work()) for _ in range(min(count, concurrency or count))]
    if errors:
        for other in errors[1:]:
            if str(other) != str(errors[0]):
                errors[0].add_note(f"Also failed: {other}")
        raise errors[0]
    if pauses:
        ordered = [pauses[index] for index in sorted(pauses)]
        rejected = next((pause.rejected for pause in ordered if pause.rejected), None)
        raise Paused([question for pause in ordered for question in pause.questions], rejected)
    return results
