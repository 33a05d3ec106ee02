"""When work is done again, after a retry, a handled error or a restart, what its tools did is not done twice.

The calls are kept in a variable of the scope, so they last as any value does, with or without a journal.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flock.address import Address
from flock.common.values import as_json, as_text, only, without
from flock.engine.llm.conversation import TOOL_MESSAGES, conversation_of
from flock.engine.run.identity import Call, key_of
from flock.errors import shorten
from flock.handoff import HandOffRequest
from flock.messages import Message
from flock.results import Effect, Step
from flock.trust import with_marks

if TYPE_CHECKING:
    from flock.engine.run.active_step import ActiveStep

GIVEN_UP = "flock.given_up"
"""It holds the `calls`, the origins `used` since, the `next` step's number, and `until` which agents succeed."""
UNKNOWN_RESULT = "The call was interrupted and not repeated; its result is unknown."


def acts_in(work: Iterable[Step | Effect]) -> Iterator[Effect]:
    """The calls that acted or may have, with those of the agents that were called."""
    for done in work:
        if isinstance(done, Step):
            yield from acts_in((*done.effects, *done.children))
        elif done.acts:
            yield done


def entry_of(effect: Effect) -> dict[str, Any]:
    """A tool call as plain data."""
    return {
        "origin": str(effect.origin or effect.address.call),
        "name": effect.name,
        "key": effect.key,
        "arguments": as_json(effect.request),
        "ran": effect.ran,
        "reads": effect.reads,
        "result": UNKNOWN_RESULT if effect.kind == "mark" else effect.result,
        "delta": [list(change) for change in effect.delta],
        "is_error": effect.is_error,
        "is_in_doubt": effect.kind == "mark",
        "untrusted": dict(effect.untrusted),
    }


def as_messages(calls: Iterable[Mapping[str, Any]], series: object = "") -> list[Message]:
    """Such entries as a model's tool calls with their results. `series` keeps their ids apart from others'."""
    messages: list[Message] = []
    for number, call in enumerate(calls):
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        asked = {"id": f"call{series}x{number}", "type": "function", "function": function}
        result = call["result"]
        told = {
            "role": "tool",
            "tool_call_id": asked["id"],
            "content": result if _is_content(result) else as_text(result),
        }
        exchange: list[Message] = [{"role": "assistant", "content": None, "tool_calls": [asked]}, told]
        messages += with_marks(exchange, call.get("untrusted", {}))
    return messages


def _is_content(result: Any) -> bool:
    """Whether it is text or a message's parts. `context.recorded` may have given any value."""
    is_parts = isinstance(result, list) and all(isinstance(part, dict) and "type" in part for part in result)
    return is_parts or isinstance(result, str)


def first_redone(steps: Sequence[Step], target: str) -> int:
    """If the last of `steps` is given up for `target`: the number of that agent's first attempt, or else its own."""
    first = len(steps)
    while first == len(steps) or (first and (steps[first - 1].error or steps[first - 1].hand_off.retry)):
        first = next((at for at in reversed(range(first)) if steps[at].agent == target), first - 1)
    return first


def given_up(earlier: Mapping[str, Any] | None, steps: Sequence[Step], target: str) -> dict[str, Any] | None:
    """The variable after the last of `steps` is given up for `target`."""
    earlier = earlier or {"calls": [], "until": []}
    first = first_redone(steps, target)
    calls = {entry["origin"]: entry for entry in (*_dropped_too_soon(steps, first), *earlier["calls"])}
    for effect in acts_in(steps[first:]):
        if (entry := entry_of(effect))["origin"] not in calls or not effect.is_carried:
            calls[entry["origin"]] = entry
    if not calls:
        return None
    until = sorted({*earlier["until"], steps[-1].agent})
    return {"calls": list(calls.values()), "used": [], "next": len(steps), "until": until}


def _dropped_too_soon(steps: Sequence[Step], first: int) -> Sequence[Mapping[str, Any]]:
    """The calls that were held before step `first`, if a step that is now given up dropped them when it succeeded."""
    if not any(change[:2] == ("delete", GIVEN_UP) for step in steps[first:] for change in step.delta):
        return ()
    changes = (change for step in reversed(steps[:first]) for change in reversed(step.delta))
    held = next((value for _, name, value in changes if name == GIVEN_UP), None)
    return held["calls"] if held else ()


def hand_on(active: ActiveStep, hand_off: HandOffRequest, *, has_failed: bool) -> None:
    """At the end of a step that is given up, or that followed one."""
    attempts = active.earlier_attempts
    variables = active.variables
    step = active.finish(hand_off, None)
    if has_failed and conversation_of(active):  # Its own account of them was dropped with its other writes.
        told = as_messages(map(entry_of, tools_in([step])), step.address)
        variables.write(*(("append", TOOL_MESSAGES, message) for message in told))
    if (has_failed or hand_off.retry) and hand_off.outcome == "next":
        if held := given_up(attempts.held if attempts else None, [*active.scope.steps, step], hand_off.next_agent):
            variables[GIVEN_UP] = held
    elif attempts:
        until = [agent for agent in attempts.held["until"] if agent != step.agent]
        if not until:
            variables.discard(GIVEN_UP)
        elif (now := {**attempts.held, "until": until, "used": sorted(attempts.used)}) != attempts.held:
            variables[GIVEN_UP] = now


def tools_in(steps: Sequence[Step]) -> list[Effect]:
    """The calls of their agents' own tools and all that has acted, in order, without those that repeated a result."""
    own = (e for step in steps for e in step.effects if e.kind == "tool" and e.address.role == "agent")
    found = {effect.address: effect for effect in (*own, *acts_in(steps))}
    told = (e for e in found.values() if not (e.is_carried or e.is_transfer or e.address.is_inside_model))
    return sorted(told, key=lambda effect: effect.started)


class EarlierAttempts:
    """The calls of the steps that were given up, as one step draws on them. Each serves one equal call."""

    def __init__(self, held: Mapping[str, Any], is_next: bool) -> None:
        self.held = held
        self.used: set[str] = set(held["used"])
        self._is_next = is_next

    @staticmethod
    def before(active: ActiveStep) -> EarlierAttempts | None:
        scope = active.scope
        if (held := scope.variables.own(GIVEN_UP)) is None:
            return None
        attempts = EarlierAttempts(held, held["next"] == len(scope.steps))
        if replay := scope.run.replay:
            attempts.used.update(replay.origins_under(active.address))
        return attempts

    @property
    def messages(self) -> list[Message]:
        """For the agent that comes next after them."""
        return as_messages(self.held["calls"]) if self._is_next else []

    def equal_to(self, call: Call, active: ActiveStep) -> Mapping[str, Any] | None:
        """One that has read other values is another call, as a fan-out's items' calls are, unless tools wrote those."""
        calls = self.held["calls"]
        for earlier in calls:
            if earlier["name"] == call.name and earlier["origin"] not in self.used and call.key in _keys(earlier, call):
                written = {name for entry in calls for _, name, _ in entry["delta"]} if earlier["reads"] else ()
                reads = without(earlier["reads"] or {}, *written)
                if digests_of(active, reads) == reads:
                    return earlier  # type: ignore[no-any-return]
        return None


def _keys(earlier: Mapping[str, Any], call: Call) -> Iterator[str]:
    """A model may repeat what it asked for, or what it is told that hooks and people made of that."""
    yield earlier["key"]
    if call.key_for:
        yield call.key_for(earlier["arguments"])
        yield call.key_for(earlier["arguments"] | only(earlier["ran"] or {}, earlier["arguments"]))


def digests_of(active: ActiveStep, names: Iterable[str]) -> dict[str, str]:
    """Of the step's values, without the feedback and the counters that differ in every attempt."""
    step = active.whole or active
    return {name: key_of(step.lookup(name)) for name in names if not name.startswith("flock.")}


def _attempts_around(active: ActiveStep) -> Iterator[tuple[ActiveStep, EarlierAttempts]]:
    caller: ActiveStep | None = active
    while caller:
        if attempts := (caller.whole or caller).earlier_attempts:
            yield caller, attempts
        caller = caller.scope.caller


def is_left_in_doubt(active: ActiveStep, origin: Address) -> bool:
    """Whether the call that was given up there was cut off."""
    calls = (call for _, attempts in _attempts_around(active) for call in attempts.held["calls"])
    return any(call["origin"] == origin and call["is_in_doubt"] for call in calls)


def carried(active: ActiveStep, call: Call, wanted: Effect) -> Effect | None:
    """`wanted` with the result of an equal call that was given up, in this scope or in one around it.

    `wanted` only gets its origin if that call is local, has failed, or is in doubt and safe to repeat or made by code.
    """
    for caller, attempts in _attempts_around(active):
        if not (earlier := attempts.equal_to(call, active)):
            continue
        wanted.origin = Address(earlier["origin"])
        for _, each in _attempts_around(active):
            each.used.add(wanted.origin)
        if call.is_local or earlier["is_error"] or (earlier["is_in_doubt"] and (call.is_idempotent or call.is_by_code)):
            return None
        caller.note("not_repeated", f"{call.name} had been called in an earlier attempt, whose result was used.")
        # Its writes stand in the scope that gave it up, but a called agent begins anew.
        delta = () if caller is active else [tuple(change) for change in earlier["delta"]]
        same = {"result": earlier["result"], "ran": earlier["ran"], "reads": earlier["reads"]}
        return replace(
            wanted, **same, untrusted=earlier.get("untrusted", {}), delta=delta, is_carried=True, replayed=True
        )
    return None


def list_recorded_acts(active: ActiveStep) -> None:
    """A resume may give up a call without coming back to its record. Whoever might repeat it must know of it."""
    if replay := active.scope.run.replay:
        active.effects += replay.acts_under(active.address, acts_in([*active.effects, *active.children]))


def account_of(branch: ActiveStep) -> str:
    """What was done inside a tool call that did not end well, for its caller's model. Empty if nothing was."""
    list_recorded_acts(branch)
    work: list[Step | Effect] = [*branch.effects, *branch.children]
    inside = (done for done in work if done.address.parent.is_within(branch.address))
    calls = [entry_of(effect) for effect in sorted(acts_in(inside), key=lambda effect: effect.started)]
    lines = (f"{c['name']}({shorten(json.dumps(c['arguments']))}) gave: {shorten(as_text(c['result']))}" for c in calls)
    return f"Before that, this was done, and must not be done again: {'; '.join(lines)}" if calls else ""
