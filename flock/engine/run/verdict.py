"""`finished` means whole and accepted. The last step's hand-off says so, and every surface goes by that."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from flock.engine.run.active_step import ActiveStep
from flock.handoff import HandOffRequest
from flock.results import CUT_OFF, INCOMPLETE, MAX_TURNS, REJECTED, Reuse, Step

SHORTFALLS = "flock.incomplete"
"""For each agent whose latest step was not whole, why."""


def judged(active: ActiveStep, hand_off: HandOffRequest, *, has_failed: bool) -> HandOffRequest:
    """The hand-off, or `exhausted` if it would finish on a rejected answer, or after work that was not whole."""
    notes = {note.kind: note.text for note in active.notes}
    shortfalls = dict(earlier := active.scope.variables.own(SHORTFALLS, {}))
    shortfalls.pop(active.agent.name, None)
    is_handled = has_failed or hand_off.retry or (active.router_saw_step and hand_off.outcome == "next")
    if not is_handled and (why := notes.get(MAX_TURNS) or notes.get(CUT_OFF) or _shortfall_inside(active)):
        shortfalls[active.agent.name] = why
    if hand_off.outcome == "next" and shortfalls != earlier:
        active.variables[SHORTFALLS] = shortfalls
    if hand_off.outcome not in ("abstain", "finish") or not (REJECTED in notes or shortfalls):
        return hand_off
    why = notes.get(REJECTED, " ".join(shortfalls.values()))
    if REJECTED not in notes:
        active.note(INCOMPLETE, why)
    return replace(hand_off, outcome="exhausted", reasoning=why)


def _shortfall_inside(active: ActiveStep) -> str | None:
    """Of an agent that it called, unless it collects its calls' failures."""
    children = () if active.collects_failures else reversed(active.children)
    return next((note.text for child in children for note in child.notes if note.kind == INCOMPLETE), None)


def is_turned_down(step: Step) -> bool:
    return any(note.kind in (REJECTED, MAX_TURNS, CUT_OFF) for note in step.notes)


def cached_in(steps: Iterable[Step]) -> Iterator[Reuse]:
    for step in steps:
        yield from step.cache
        yield from cached_in(step.children)
