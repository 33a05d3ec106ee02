"""What a run that did not finish has done, so that whatever follows it neither repeats nor overlooks that."""

from __future__ import annotations

from collections.abc import Sequence

from flock.address import ROOT
from flock.common.values import only
from flock.engine.llm.conversation import DECIDED
from flock.engine.llm.prompts import user_content, without_background
from flock.engine.run.marking import SEEN
from flock.engine.run.retries import as_messages, entry_of, tools_in
from flock.handoff import HandOffRequest
from flock.journal.format.encoding import effects_among, read_effect
from flock.journal.format.records import ModelRecord
from flock.journal.read.log import RunLog
from flock.messages import CHANGING, Message
from flock.results import Change, Question, Step
from flock.trust import joined, marks_in, with_marks


def unfinished_step(log: RunLog) -> Step:
    """The step that is under way, with every call that was made inside it as one of its own."""
    effects = [read_effect(record, log.decoder.lenient, with_prompt=False) for record in effects_among(log.open)]
    return Step(ROOT.child(len(log.top)), log.upcoming, {}, {}, (), HandOffRequest(), effects)


def tool_writes(step: Step) -> list[Change]:
    """What the tools of an `unfinished_step` wrote to the run's own values. A tool's include those of its own tools."""
    tools = {effect.address: effect for effect in step.effects if effect.kind == "tool"}
    own = (effect for at, effect in tools.items() if step.address in (at.parent, at.parent.parent))
    return [change for effect in own if effect.address.parent not in tools for change in effect.delta]


def unfinished_turn(log: RunLog, withdrawn: Sequence[Question] = ()) -> list[Message]:
    """Nothing, unless a tool has been called or a question was open."""
    so_far = turn_so_far(log)
    if len(so_far) == 1 and not withdrawn:
        return []
    asked = "; ".join(question.question for question in withdrawn)
    ending = f"This question was withdrawn, so nothing was done about it: {asked}" if asked else "It was cut short."
    turn = [*so_far, {"role": "assistant", "content": f"[This turn has no answer. {ending}]"}]
    seen = only(log.decoded(only(log.scopes[ROOT], [SEEN])).get(SEEN, {}), log.input)  # Inputs that are sources.
    return with_marks(turn, joined(seen, marks_in(turn), *(question.untrusted for question in withdrawn)))


def turn_so_far(log: RunLog) -> list[Message]:
    """The user's message, the tool calls that have been made, and any messages that were sent to the run."""
    calls = tools_in([*log.top, unfinished_step(log)])
    sent = [{"role": "user", "content": text} for text in log.messages_in(log.records)]
    return [_user_message(log, sent), *as_messages(map(entry_of, calls), log.row.number), *sent]


def _user_message(log: RunLog, sent: Sequence[Message]) -> Message:
    """As the model that asked for tools was shown it, since an agent ahead of that may have redacted it."""
    if log.row.awaits:
        return {"role": "user", "content": DECIDED}
    for record in log.records:
        if isinstance(record, ModelRecord) and record.address.parent.is_top and record.address.role == "agent":
            effect = read_effect(record, log.decoder)
            shown = [m for m in effect.request.messages if m["role"] == "user" and CHANGING not in m and m not in sent]
            if effect.result.tool_calls and shown:
                return without_background(shown[-1])
    return {"role": "user", "content": user_content(log.input)}
