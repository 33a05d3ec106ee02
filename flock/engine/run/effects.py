"""Whatever costs money or touches the world: look for its record, and otherwise act and record."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, TypeVarTuple

from pydantic import ValidationError

from flock.address import Address
from flock.common.values import as_dict
from flock.engine.declare.signature import Signature
from flock.engine.llm.prompts import fill
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.makers import Maker
from flock.engine.run.pause import Paused
from flock.errors import Failure, FlockError, InputError, explain, stops_the_run
from flock.events import Answered
from flock.limits import Priced
from flock.messages import Reply, Request, Usage
from flock.results import Effect, Question

T = TypeVar("T")
Args = TypeVarTuple("Args")


async def perform(
    active: ActiveStep, effect: Effect, act: Callable[[*Args], Awaitable[Any]], *args: *Args, is_traced: bool = True
) -> Effect:
    """`effect` with its result: the recorded one on a resume, and otherwise that of `act`."""
    run = active.scope.run
    if run.replay and (recorded := run.replay.find_effect(effect)):
        active.effects.append(recorded)
        if recorded.is_carried and run.recorder:
            run.recorder.add_effect(recorded)
        return recorded
    effect.started = time.time()
    effect.result = await (run.tracer.effect(active, effect, act(*args)) if run.tracer and is_traced else act(*args))
    if storing := _record(active, effect):
        await storing
    return effect


def _record(active: ActiveStep, effect: Effect) -> Awaitable[None] | None:
    run = active.scope.run
    effect.seconds = time.time() - effect.started
    active.effects.append(effect)
    if run.replay and effect.kind == "tool":
        run.replay.settle(effect.address)
    if run.recorder:
        run.recorder.add_effect(effect)
    return run.commit(may_wait=effect.kind != "tool")


async def pay(active: ActiveStep, model: Priced, work: Callable[[], Awaitable[tuple[T, Usage]]]) -> T:
    """Whether it is needed depends on more than the run, so its record is never looked for."""
    effect = Effect(active.address.child(f"paid:{time.time_ns()}"), "model", model.name, Request([]))
    budget, tracer = active.scope.budget, active.scope.run.tracer
    values: list[T] = []

    async def reply() -> Reply:
        value, usage = await work()
        values.append(value)
        return Reply(usage=usage, model=model.name)

    budget.reserve(model)
    effect.started = time.time()
    try:
        effect.result = await (tracer.effect(active, effect, reply()) if tracer else reply())
    finally:
        budget.settle(effect.result and effect.result.usage)
    if storing := _record(active, effect):
        await storing
    return values[0]


async def surviving(active: ActiveStep, address: Address, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """Do a model call or a child call, unless the step has already met its failure and gone on."""
    run = active.scope.run
    recorded = run.replay and run.replay.find_failure(address)
    try:
        if recorded:
            raise recorded.error()
        return await work(*args)
    except FlockError as error:
        error.addresses += (address,)
        error.replayed = error.replayed or bool(recorded)
        active.degrade()
        if run.recorder and not recorded and not stops_the_run(error):
            active.failures += ((address, Failure.of(error)),)
        raise


def exactly(maker: Maker, text: str) -> str | None:
    """What Python code must ask again on a resume. Its agent's description may change, like any other's."""
    if not maker.is_code or not maker.active.scope.run.digest:
        return None
    return text.replace(fill(maker.active.agent.description, maker.active.inputs), "")


async def ask(
    active: ActiveStep, address: Address, question: str, answer: Signature, shown: Mapping[str, Any], key: Any = None
) -> dict[str, Any]:
    """A person's validated answer. Until there is one, this pauses the run."""
    answers, name = active.scope.run.answers, active.agent.name

    async def take_answer() -> Any:
        pending = [Question(str(address), name, question, answer.schema.json, shown)]
        if address not in answers:
            raise Paused(pending)
        given = as_dict(answers.pop(address))
        if not isinstance(given, dict):  # A bare value answers the first field.
            given = dict.fromkeys(list(answer.fields)[:1], given)
        try:
            return as_dict(answer.validate(given))
        except ValidationError as error:
            rejected = InputError(f"The answer does not fit `{answer}`: {explain(error)}. The run is still paused.")
            raise Paused(pending, rejected) from None

    effect = Effect(address, "answer", name, {"question": question, "inputs": shown}, answer=answer, key=key)
    done = await perform(active, effect, take_answer)
    if not done.replayed:
        active.scope.run.emit(Answered(active.scope.run.id, address, name, done.result))
    return dict(done.result)
