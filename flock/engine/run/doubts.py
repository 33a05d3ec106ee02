"""Work that acts has its start on record first, so that a resume can tell that it may have been done."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from flock.engine.declare.signature import Signature
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.effects import start_mark
from flock.engine.run.pause import Paused
from flock.engine.run.questions import answer_to, spelled
from flock.engine.run.retries import UNKNOWN_RESULT
from flock.errors import ends_the_step, stops_the_run
from flock.results import Effect, Question

_IN_DOUBT = "run_again: bool, result: str = '' | what to tell the model if it is not run again"


class CutOff(BaseException):
    """Work has run out of time, so nobody knows what it has done."""


async def at_most_once(
    active: ActiveStep, effect: Effect, work: Callable[[], Awaitable[Any]], *, is_idempotent: bool = False
) -> Any:
    """If it has begun before and left no result, it is done again only if that is safe, or a person says so."""
    recorder = active.scope.run.recorder
    if recorder is None or not effect.acts:
        return await work()
    attempts = _attempts(active, effect)
    for earlier, is_open in attempts:
        if is_open and not is_idempotent:
            answer = await _ask_about(active, earlier)
            if not answer["run_again"]:
                return answer["result"] or UNKNOWN_RESULT
    started = start_mark(effect, len(attempts))
    step = active.outermost.whole or active.outermost
    if caught := step.cut_off.get(effect.key):  # Its code asks again.
        raise caught
    recorder.add_effect(started)
    try:
        if storing := recorder.commit(is_urgent=True):
            await storing
        return await work()
    except asyncio.CancelledError:
        active.effects.append(started)
        raise
    except CutOff:
        await _ask_about(active, started)  # It pauses, and the resume takes it from the top.
        raise
    except (Exception, Paused) as error:
        if not ends_the_step(error):  # The work's own failure is its outcome; any other cut it off half-way.
            recorder.add_effect(_failure_mark(started))
        elif not is_idempotent:
            active.effects.append(started)
            if stops_the_run(error):  # It would cut off another attempt too.
                step.cut_off = {**step.cut_off, effect.key: error}
        raise


async def if_told_to(active: ActiveStep, effect: Effect, work: Callable[[], Awaitable[Any]]) -> Any:
    """For a retry's call whose equal in an earlier attempt was cut off."""
    answer = await _ask_about(active, replace(effect, address=effect.address.suffixed("!earlier")))
    return await work() if answer["run_again"] else answer["result"] or UNKNOWN_RESULT


def is_in_doubt(active: ActiveStep, effect: Effect) -> bool:
    """Whether its latest attempt before this resume has left no outcome."""
    return any(is_open for _, is_open in _attempts(active, effect)[-1:])


def _attempts(active: ActiveStep, effect: Effect) -> list[tuple[Effect, bool]]:
    """The starts that are on record, each with whether it has left no outcome."""
    replay = active.scope.run.replay
    found: list[tuple[Effect, bool]] = []
    while replay and replay.find_effect(started := start_mark(effect, len(found))):
        found.append((started, not replay.find_effect(_failure_mark(started))))
    return found


def _failure_mark(started: Effect) -> Effect:
    return replace(started, address=started.address.suffixed(".failed"), is_error=True)


async def _ask_about(active: ActiveStep, started: Effect) -> dict[str, Any]:
    shown = started.ran or started.request
    schema = Signature.of(_IN_DOUBT)
    text = f"{spelled(started.name, shown)} was interrupted and may have done its work. Run it again?"
    question = Question(
        f"{started.address}?", active.agent.name, text, schema.schema.json, shown, "", "in_doubt", started.name
    )
    return await answer_to(active.maker(), question, schema)
