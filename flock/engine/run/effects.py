"""Whatever costs money or touches the world: look for its record, and otherwise act and record."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

from flock.address import Address
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.identity import Call
from flock.engine.run.makers import Maker
from flock.engine.run.retries import carried, is_left_in_doubt
from flock.errors import ConflictError, Failure, FlockError, WiringError, stops_the_run
from flock.limits import Priced
from flock.messages import Reply, Request, Usage
from flock.results import Effect
from flock.trust import news

T = TypeVar("T")
Args = TypeVarTuple("Args")
CUT_OFF = "CancelledError"
_LONGER_SECONDS = 1.0


async def perform(active: ActiveStep, effect: Effect, work: Callable[[], Awaitable[Any]]) -> Effect:
    """`effect` with its result: the recorded one on a resume, and otherwise that of `work`."""
    if (replay := active.scope.run.replay) and (recorded := replay.find_effect(effect)):
        active.adopt(*replay.work_under(effect.address))
        active.effects.append(recorded)
        active.read(recorded.untrusted)
        return recorded
    return await act(active, effect, work)


async def act(
    active: ActiveStep, effect: Effect, work: Callable[[*Args], Awaitable[Any]], *args: *Args, is_traced: bool = True
) -> Effect:
    """`effect` with the result of `work`, once that is on record."""
    tracer = active.scope.run.tracer
    effect.started = time.time()
    before = active.marks
    effect.result = await (tracer.effect(active, effect, work(*args)) if tracer and is_traced else work(*args))
    if active.marks and effect.kind != "model":
        effect.untrusted = news(before, active.marks)
    if storing := record(active, effect):
        await storing
    return effect


def record(active: ActiveStep, effect: Effect) -> Awaitable[None] | None:
    """Add an effect that has its result. What has acted is stored at once."""
    run = active.scope.run
    effect.seconds = time.time() - effect.started
    active.effects.append(effect)
    if run.recorder:
        run.recorder.add_effect(effect)
    return run.commit(may_wait=not effect.acts or effect.is_carried)


def record_cut_off(active: ActiveStep, call: Effect, usage: Usage | None) -> Reply | None:
    """A model call that gave no reply. It is on record for any cost alone, at an address that nothing looks for."""
    if not (usage and usage.calls):
        return None
    reply = Reply(usage=usage, model=call.name, truncated=True)
    address = call.address.suffixed(f"!cut{time.time_ns()}")
    call = replace(call, address=address, result=reply, seconds=time.time() - call.started)
    active.effects.append(call)
    with suppress(ConflictError):  # Its run has ended.
        if recorder := active.scope.run.recorder:
            recorder.add_effect(call)
    return reply


def start_mark(effect: Effect, attempt: int) -> Effect:
    """What is recorded before a tool runs."""
    return replace(effect, address=effect.address.suffixed(f"!{attempt}"), kind="mark")


async def once(
    maker: Maker, call: Call, effect: Effect, work: Callable[[], Awaitable[Any]], active: ActiveStep
) -> Effect:
    """Like `perform`, for a call that may change something. Every such call comes through here.

    It acts only if it has no record, no equal call was given up, and nothing on record has gone unaccounted for.
    """
    replay = active.scope.run.replay
    if not effect.acts or (replay and replay.has_result(effect)):
        return await perform(active, effect, work)
    if active.scope.caller and not maker.name:
        _require_no_picker(active, effect)
    if started := replay and replay.find_effect(start_mark(effect, 0)):
        effect.origin = started.origin
    elif earlier := carried(active, call, effect):
        earlier.started = time.time()
        active.read(earlier.untrusted)
        if storing := record(active, earlier):
            await storing
        return earlier
    if effect.origin and not (call.is_idempotent or call.is_local) and is_left_in_doubt(active, effect.origin):
        from flock.engine.run.doubts import if_told_to  # It records marks, so it imports this module.

        work = partial(if_told_to, active, effect, work)
    given_up_at = effect.address.suffixed("!")  # A hook may time it out, and then nothing further out fails.
    if replay:
        if started and (given_up := replay.find_failure(given_up_at)):
            await _until_cut_off(active, effect.address, given_up)
        await replay.require_accounted(maker)
    began = time.monotonic()
    try:
        return await perform(active, effect, work)
    except asyncio.CancelledError:
        _note_cut_off(active.whole or active, given_up_at, began)
        raise


def _require_no_picker(active: ActiveStep, effect: Effect) -> None:
    """The check finds most of these beforehand, but not those in Python code."""
    for caller in active.scope.callers():
        if caller.picks_an_answer:
            error = WiringError(f"{effect.name} would act for every answer under {caller.name!r}. Mark it read_only.")
            error.affects_all = True
            raise error


async def pay(active: ActiveStep, model: Priced, work: Callable[[], Awaitable[tuple[T, Usage]]]) -> T:
    """Whether it is needed depends on more than the run, so its record is never looked for."""
    effect = _payment(active, model.name)
    budget = active.scope.budget
    tracer = active.scope.run.tracer
    values: list[T] = []

    async def reply() -> Reply:
        value, usage = await work()
        values.append(value)
        return Reply(usage=usage, model=model.name)

    budget.reserve(model)
    try:
        effect.result = await (tracer.effect(active, effect, reply()) if tracer else reply())
    finally:
        budget.settle(effect.result and effect.result.usage)
    if storing := record(active, effect):
        await storing
    return values[0]


async def charge(active: ActiveStep, name: str, usage: Usage) -> None:
    """Put on the run's account what has been spent for it outside its steps."""
    effect = _payment(active, name)
    effect.result = Reply(usage=usage, model=name)
    active.scope.budget.add(usage)
    if storing := record(active, effect):
        await storing


def _payment(active: ActiveStep, name: str) -> Effect:
    return Effect(active.address.child(f"paid:{time.time_ns()}"), "model", name, Request([]), started=time.time())


async def surviving(active: ActiveStep, address: Address, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """Do a call whose failure is raised, unless the step has already met that failure and gone on."""
    run = active.scope.run
    recorded = run.replay.find_failure(address) if run.replay else None
    began = time.monotonic()
    try:
        if run.replay and recorded and recorded.kind == CUT_OFF:
            await _until_cut_off(active, address, recorded)
            recorded = None
        elif run.replay and recorded:
            active.adopt(*run.replay.work_under(address))
            raise recorded.exception()
        return await work(*args)
    except asyncio.CancelledError:
        if run.recorder and not recorded:
            _note_cut_off(active, address, began)
        raise
    except Exception as error:
        if isinstance(error, FlockError):
            active.read(error.untrusted)
            error.addresses += (address,)
            error.replayed = error.replayed or bool(recorded)
        else:
            run.note_failure(error, Effect(address, "mark", "", None))
        active.degrade()
        if run.recorder and not recorded and not stops_the_run(error):
            active.note_failure(address, Failure.of(error))
        raise


def _note_cut_off(active: ActiveStep, address: Address, began: float) -> None:
    active.note_failure(address, Failure(CUT_OFF, "", {"seconds": time.monotonic() - began}))


async def _until_cut_off(active: ActiveStep, address: Address, recorded: Failure) -> None:
    """Its step gave it up, as after a timeout, and must be able to again. If it does not, the call goes on."""
    try:
        await asyncio.sleep(recorded.details["seconds"] + _LONGER_SECONDS)
    except asyncio.CancelledError:
        assert active.scope.run.replay
        active.adopt(*active.scope.run.replay.work_under(address))
        raise
