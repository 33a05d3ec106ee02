"""Whether a web address was found, and not made up. One that a model has made up can carry data out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter

from flock.common.values import as_text
from flock.engine.llm.conversation import guarded_conversation
from flock.engine.run.active_step import ActiveStep
from flock.messages import text_of
from flock.results import Effect, Step


def was_given(active: ActiveStep, address: str) -> bool:
    """Whether it stood somewhere in the run before any model wrote it. So a tool's echo of a model does not count."""
    bare = re.sub(r"^https?://", "", address.strip()).removesuffix("/")
    whole = re.compile(rf"(?<![\w.@-]){re.escape(bare)}/?(?![\w/%=&#~+-]|[.?:]\w)")
    return bool(bare) and next((not is_models for text, is_models in _texts(active) if whole.search(text)), False)


def _texts(active: ActiveStep) -> Iterator[tuple[str, bool]]:
    """In the order of their coming, each with whether a model wrote it."""
    top, conversation = active.outermost, guarded_conversation(active)
    for message in (message for turn in (conversation.turns if conversation else ()) for message in turn):
        yield f"{text_of(message)} {message.get('tool_calls', '')}", message["role"] == "assistant"
    yield as_text(top.scope.input).replace("\\n", " "), False
    steps, effects = list[Step](), list[Effect]()
    step: ActiveStep | None = active
    while step:
        yield str(step.scope.definition.agents.get(step.agent.name, top.agent).description), False
        steps, effects = [*steps, *step.scope.steps, *step.children], [*effects, *step.effects]
        step = step.scope.caller
    for effect in sorted((*effects, *_effects_of(steps)), key=attrgetter("started")):
        if effect.kind == "model":
            calls = " ".join(call.arguments for call in effect.result.tool_calls)
            yield f"{effect.result.text} {calls}".replace("\\/", "/").replace("\\n", " "), True
        else:
            yield as_text(effect.request), True
            yield as_text(effect.result).replace("\\n", " "), False


def _effects_of(steps: Sequence[Step]) -> Iterator[Effect]:
    for step in steps:
        yield from (*step.effects, *_effects_of(step.children))
