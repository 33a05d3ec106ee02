"""Two runs, with the steps that belong together side by side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

from flock.address import Address
from flock.common.steps import walk
from flock.extend import MISSING
from flock.journal.read.outline import RunOutline, UnfinishedStep
from flock.results import Effect, Run, Step, in_order

_LONGEST_ALIGNED = 300  # Aligning takes more than linear time, so longer runs are paired by position.


def pairs(left: Run, right: Run) -> Iterator[tuple[Step | None, Step | None]]:
    if max(len(left.steps), len(right.steps)) > _LONGEST_ALIGNED:
        yield from zip_longest(left.steps, right.steps)
        return
    for _, start, stop, other_start, other_stop in SequenceMatcher(None, left.path, right.path, False).get_opcodes():
        yield from zip_longest(left.steps[start:stop], right.steps[other_start:other_stop])


def differences(left: Step | None, right: Step | None, outlines: Sequence[RunOutline]) -> str:
    if not (left and right):
        return "Only on the left" if left else "Only on the right"
    if left.agent != right.agent:
        return "Another agent"
    parts = _differences_in_asking(left, right)
    done = [_done_in(step, outline) for step, outline in zip((left, right), outlines, strict=True)]
    if left.is_unfinished != right.is_unfinished:  # The other has simply got further.
        done = [{what: own[what][: min(len(other[what]) for other in done)] for what in own} for own in done]
    parts += _differing(*done)
    if left.is_unfinished != right.is_unfinished:
        waiting = f"Not finished on the {'left' if left.is_unfinished else 'right'}"
        return f"{waiting}, and differs in {', '.join(parts)}" if parts else waiting
    parts += _differing(left.outputs, right.outputs)
    if len({(step.hand_off.next_agent, step.hand_off.outcome) for step in (left, right)}) > 1:
        parts.append("route")
    return f"Differs in {', '.join(parts)}" if parts else ""


def _differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    return [name for name in {**one, **other} if one.get(name, MISSING) != other.get(name, MISSING)]


def _differences_in_asking(left: Step, right: Step) -> list[str]:
    """Which of their inputs, system prompts, prompts and models differ. A prompt is named only if no cause is."""
    parts = ["inputs"] if _differ_in_inputs(left, right) else []
    lefts = _first_requests(left)
    rights = _first_requests(right)
    shared = lefts.keys() & rights.keys()
    if any(_instructions(lefts[key]) != _instructions(rights[key]) for key in shared):
        parts.append("system prompt")
    own = left.agent, ""
    if not parts and own in shared and lefts[own].request.messages != rights[own].request.messages:
        parts.append("prompt")
    if any(lefts[key].name != rights[key].name for key in shared):
        parts.append("model")
    return parts


def _done_in(step: Step, outline: RunOutline) -> dict[str, list[object]]:
    """What it and the agents that it called have asked for and been told, and how they have failed."""
    steps = list(walk([step]))
    effects = [effect for inner in steps for effect in sorted(inner.effects, key=in_order)]
    wishes = [(call.name, call.arguments) for e in effects if e.kind == "model" for call in e.result.tool_calls]
    tools = [effect for effect in effects if effect.kind == "tool" and not effect.address.is_inside_model]
    pending = [asked for asked in outline.run.pending if Address(asked.id).is_within(step.address)]
    errors = [*(inner.error for inner in steps), outline.row.error if step.is_unfinished else None]
    return {
        "tool calls": [*wishes, *((tool.name, tool.ran or tool.request) for tool in tools if tool.ran or not wishes)],
        "tool results": [tool.result for tool in tools],
        "questions": [(asked.question, asked.inputs) for asked in pending],
        "answers": [effect.result for effect in effects if effect.kind == "answer"],
        "error": [error for error in errors if error],
    }


def _differ_in_inputs(left: Step, right: Step) -> bool:
    """An unfinished step has all of its run's values, and none of its defaults."""
    one = left.inputs
    other = right.inputs
    if not (left.is_unfinished or right.is_unfinished):
        return one != other
    shown = [step.shown_to_a_person() for step in (left, right) if isinstance(step, UnfinishedStep)]
    names = one.keys() & other.keys() & next(filter(None, shown), one.keys())
    return any(one[name] != other[name] for name in names)


def _first_requests(step: Step) -> dict[tuple[str, str], Effect]:
    """Of each agent's first step within this one: the first model call of the agent, its router and each module."""
    firsts: dict[str, Step] = {}
    for inner in walk([step]):
        firsts.setdefault(inner.agent, inner)
    return {
        (agent, effect.address.maker_in(inner.address)): effect
        for agent, inner in firsts.items()
        for effect in reversed(inner.effects)
        if effect.kind == "model" and effect.request.messages
    }


def _instructions(call: Effect) -> list[object]:
    return [message.get("content") for message in call.request.messages if message.get("role") == "system"]
