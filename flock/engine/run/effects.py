"""Whatever costs money or touches the world: look for its record, and otherwise act and record."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from flock.engine.declare.signature import Signature, as_dict
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.pause import Paused
from flock.errors import KINDS, FlockError, InputError, ModelError, explain, stops_the_run
from flock.results import Effect, Failure, Question

T = TypeVar("T")


async def perform(active: ActiveStep, effect: Effect, act: Callable[[], Awaitable[Any]]) -> Effect:
    """`effect` with its result: the recorded one on a resume, and otherwise that of `act`."""
    run = active.scope.run
    recorder = run.recorder
    if recorder and (recorded := recorder.find_effect(effect)):
        active.effects.append(recorded)
        return recorded
    effect.started = time.time()
    effect.result = await (run.tracer.effect(active, effect, act()) if run.tracer else act())
    effect.seconds = time.time() - effect.started
    if recorder:
        recorder.add_effect(effect)
    active.effects.append(effect)
    return effect


async def guard(active: ActiveStep, address: str, work: Callable[[], Awaitable[T]]) -> T:
    """Do a model call or a child call, unless the step has already met its failure and gone on."""
    recorder = active.scope.run.recorder
    recorded = recorder.find_failure(address) if recorder else None
    try:
        if recorded:
            raise _revived(recorded)
        return await work()
    except FlockError as error:
        error.addresses += (address,)
        active.degrade()
        if recorder and not recorded and not stops_the_run(error):
            active.failures += (Failure(address, type(error).__name__, str(error), getattr(error, "status", None)),)
        raise


def _revived(failure: Failure) -> FlockError:
    kind = KINDS.get(failure.kind, FlockError)
    return kind(failure.message, status=failure.status) if issubclass(kind, ModelError) else kind(failure.message)


async def ask(
    active: ActiveStep, question: str, answer: Signature, shown: Mapping[str, Any], address: str | None = None
) -> dict[str, Any]:
    """A person's validated answer. Until there is one, this pauses the run."""
    address = address or active.next_address(question)
    answers = active.scope.run.answers

    async def take_answer() -> Any:
        pending = [Question(address, active.agent.name, question, answer.schema.json, shown)]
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

    request = {"question": question, "inputs": shown}
    return dict(
        (
            await perform(active, Effect(address, "answer", active.agent.name, request, answer=answer), take_answer)
        ).result
    )
