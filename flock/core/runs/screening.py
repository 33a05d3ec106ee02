"""Events of a run that has an output guard. They carry no model's text but the final answer, once that has passed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from flock import events
from flock.errors import Failure, GuardError, LimitError
from flock.events import Event, Listener
from flock.handoff import HandOffRequest
from flock.messages import Reply
from flock.results import Step

_WITHHELD = "The details are in the journal, since they may quote a model."


def screening(listeners: Sequence[Listener], wants_text: bool) -> Listener:
    def hear(event: Event) -> None:
        for shown in screened(event, wants_text):
            for listener in listeners:
                listener(shown)

    return hear


def screened(event: Event, wants_text: bool = False) -> Iterator[Event]:
    """What may be shown of an event, live or recorded."""
    match event:
        case events.RunStarted():
            yield replace(event, earlier=())
        case events.StepStarted() | events.RunFinished() | events.Answered():
            yield event
        case events.ModelReplied():
            yield replace(event, reply=Reply(usage=event.reply.usage, model=event.reply.model))
        case events.ToolCalled():
            yield replace(event, arguments={})
        case events.ToolReturned():
            yield replace(event, result="", arguments={})
        case events.RunStopped():
            yield replace(event, failure=event.failure and screened_failure(event.failure))
        case events.HandedOff():
            yield replace(event, hand_off=_bare(event.hand_off))
        case events.StepFinished(step=step):
            has_passed = step.address.is_top and step.hand_off.outcome != "next"
            outputs, where = step.outputs if has_passed else {}, (event.run_id, event.address, event.agent)
            if wants_text and outputs:
                if len(outputs) == 1 and isinstance(text := next(iter(outputs.values())), str):
                    yield events.TextDelta(*where, text, is_answer=True)
                yield events.Partial(*where, dict(outputs))
            bare = Step(step.address, step.agent, {}, outputs, (), _bare(step.hand_off), cache=step.cache)
            bare.error, bare.started, bare.seconds = step.error and _WITHHELD, step.started, step.seconds
            yield replace(event, step=bare)


def _bare(hand_off: HandOffRequest) -> HandOffRequest:
    return HandOffRequest(hand_off.next_agent, confidence=hand_off.confidence, outcome=hand_off.outcome)


def screened_failure(failure: Failure) -> Failure:
    return failure if isinstance(failure.error(), GuardError | LimitError) else Failure(failure.kind, _WITHHELD)
