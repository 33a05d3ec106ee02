"""Whatever costs money or touches the world: look for its record, and otherwise act and record."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, TypeVarTuple

from pydantic import ValidationError

from flock.engine.declare.signature import Signature, as_dict
from flock.engine.llm.prompts import fill
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.makers import Maker
from flock.engine.run.pause import Paused
from flock.errors import KINDS, FlockError, InputError, ModelError, explain, stops_the_run
from flock.limits import Priced
from flock.messages import Reply, Request, Usage
from flock.results import Effect, Failure, Question

T = TypeVar("T")
Args = TypeVarTuple("Args")
PAID = "paid"


async def perform(
    active: ActiveStep, effect: Effect, act: Callable[[*Args], Awaitable[Any]], *args: *Args, is_traced: bool = True
) -> Effect:
    """`effect` with its result: the recorded one on a resume, and otherwise that of `act`."""
    run = active.scope.run
    recorder = run.recorder
    if recorder and not run.is_new and (recorded := recorder.find_effect(effect)):
        active.effects.append(recorded)
        return recorded
    effect.started = time.time()
    effect.result = await (run.tracer.effect(active, effect, act(*args)) if run.tracer and is_traced else act(*args))
    effect.seconds = time.time() - effect.started
    active.effects.append(effect)
    if recorder:
        recorder.add_effect(effect)
        if storing := recorder.commit(may_wait=effect.kind != "tool"):
            await storing
    return effect


async def pay(active: ActiveStep, model: Priced, work: Callable[[], Awaitable[tuple[T, Usage]]]) -> T:
    """Whether it is needed depends on more than the run, so its record has an address that nothing asks for again."""
    budget, usage = active.scope.budget, None
    budget.reserve(model)
    try:
        value, usage = await work()
    finally:
        budget.settle(usage)

    async def reply() -> Reply:
        return Reply(usage=usage, model=model.name)

    await perform(active, Effect(f"{active.address}/{PAID}:{time.time_ns()}", "model", model.name, Request([])), reply)
    return value


async def surviving(active: ActiveStep, address: str, work: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """Do a model call or a child call, unless the step has already met its failure and gone on."""
    recorder = active.scope.run.recorder
    recorded = recorder.find_failure(address) if recorder and not active.scope.run.is_new else None
    try:
        if recorded:
            raise _revived(recorded)
        return await work(*args)
    except FlockError as error:
        error.addresses += (address,)
        active.degrade()
        if recorder and not recorded and not stops_the_run(error):
            active.failures += (Failure(address, type(error).__name__, str(error), getattr(error, "status", None)),)
        raise


def _revived(failure: Failure) -> FlockError:
    kind = KINDS.get(failure.kind, FlockError)
    error = kind(failure.message, status=failure.status) if issubclass(kind, ModelError) else kind(failure.message)
    error.replayed = True
    return error


def exactly(maker: Maker, text: str) -> str | None:
    """What Python code must ask again on a resume. Its agent's description may change, like any other's."""
    if not maker.is_code or not maker.active.scope.run.recorder:
        return None
    return text.replace(fill(maker.active.agent.description, maker.active.inputs), "")


async def ask(
    active: ActiveStep, address: str, question: str, answer: Signature, shown: Mapping[str, Any], key: Any = None
) -> dict[str, Any]:
    """A person's validated answer. Until there is one, this pauses the run."""
    answers, name = active.scope.run.answers, active.agent.name

    async def take_answer() -> Any:
        pending = [Question(address, name, question, answer.schema.json, shown)]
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
    return dict((await perform(active, effect, take_answer)).result)
