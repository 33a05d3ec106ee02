"""Two runs, with the steps that belong together side by side."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest

from flock.extend import MISSING
from flock.results import Run, Step

_LONGEST_ALIGNED = 300  # Aligning takes more than linear time, so longer runs are paired by position.


def pairs(left: Run, right: Run) -> Iterator[tuple[Step | None, Step | None]]:
    if max(len(left.steps), len(right.steps)) > _LONGEST_ALIGNED:
        yield from zip_longest(left.steps, right.steps)
        return
    for _, start, stop, other_start, other_stop in SequenceMatcher(None, left.path, right.path, False).get_opcodes():
        yield from zip_longest(left.steps[start:stop], right.steps[other_start:other_stop])


def differences(left: Step | None, right: Step | None) -> str:
    if not (left and right):
        return "Only on the left" if left else "Only on the right"
    if left.agent != right.agent:
        return "Another agent"
    one, other = dict(left.outputs), dict(right.outputs)
    outputs = [name for name in one | other if one.get(name, MISSING) != other.get(name, MISSING)]
    ways = {(step.hand_off.next_agent, step.hand_off.outcome) for step in (left, right)}
    parts = [*["inputs"] * (left.inputs != right.inputs), *outputs, *["route"] * (len(ways) > 1)]
    return f"Differs in {', '.join(parts)}" if parts else ""
