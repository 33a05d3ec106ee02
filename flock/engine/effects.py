"""Whatever costs money or touches the world: look for its record, and otherwise act and record."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from flock.engine.draft import Draft
from flock.engine.errors import KINDS, FlockError, InputError, ModelError, explain, stops_the_run
from flock.engine.pause import Paused
from flock.engine.results import Effect, Failure, Question
from flock.engine.signature import Signature, as_dict

T = TypeVar("T")


async def perform(draft: Draft, effect: Effect, act: Callable[[], Awaitable[Any]]) -> Effect:
    """`effect` with its result: the recorded one on a resume, and otherwise that of `act`."""
    run = draft.scope.run
    recorder = run.recorder
    if recorder and (recorded := recorder.find_effect(effect)):
        draft.effects.append(recorded)
        return recorded
    effect.started = time.time()
    effect.result = await (run.tracer.effect(draft, effect, act()) if run.tracer else act())
    effect.seconds = time.time() - effect.started
    if recorder:
        recorder.add_effect(effect)
    draft.effects.append(effect)
    return effect


async def guard(draft: Draft, address: str, work: Callable[[], Awaitable[T]]) -> T:
    """Do a model call or a child call, unless the step has already met its failure and gone on."""
    recorder = draft.scope.run.recorder
    recorded = recorder.find_failure(address) if recorder else None
    try:
        if recorded:
            raise _revived(recorded)
        return await work()
    except FlockError as error:
        error.addresses += (address,)
        draft.degrade()
        if recorder and not recorded and not stops_the_run(error):
            draft.failures += (Failure(address, type(error).__name__, str(error), getattr(error, "status", None)),)
        raise


def _revived(failure: Failure) -> FlockError:
    kind = KINDS.get(failure.kind, FlockError)
    return kind(failure.message, status=failure.status) if issubclass(kind, ModelError) else kind(failure.message)


async def ask(
    draft: Draft, question: str, answer: Signature, shown: Mapping[str, Any], address: str | None = None
) -> dict[str, Any]:
    """A person's validated answer. Until there is one, this pauses the run."""
    address = address or draft.next_address(question)
    answers = draft.scope.run.answers

    async def take_answer() -> Any:
        pending = [Question(address, draft.agent.name, question, answer.schema.json, shown)]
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
        (await perform(draft, Effect(address, "answer", draft.agent.name, request, answer=answer), take_answer)).result
    )
