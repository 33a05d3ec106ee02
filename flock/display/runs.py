"""Recorded runs, as plain data and for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from flock.display.text import field_table, harmless, status_text, usage_text
from flock.results import Question, Run, Step

if TYPE_CHECKING:
    from flock.journal.journal import RunSummary


def step_data(step: Step) -> dict[str, Any]:
    decision = step.hand_off
    return {
        "step": step.address,
        "agent": step.agent,
        "inputs": dict(step.inputs),
        "outputs": step.outputs,
        "routing": {name: getattr(decision, name) for name in ("outcome", "next_agent", "confidence", "reasoning")},
        "tools": [
            {"name": e.name, "arguments": e.request, "result": e.result} | ({"ran": e.ran} if e.ran else {})
            for e in step.effects
            if e.kind == "tool"
        ],
        "answers": [
            {**e.request, "id": e.address, "answer": e.result, "by": e.by, "at": _moment(e.started)}
            for e in step.effects
            if e.kind == "answer"
        ],
        "reused": step.reused,
        "changed": step.changed,
        "error": step.error,
        "usage": step.usage,
        "seconds": step.seconds,
        "children": [step_data(child) for child in step.children],
    }


def runs_table(summaries: Sequence[RunSummary]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("run", no_wrap=True)
    for heading in ("flock", "status", "started", "steps", "calls"):
        table.add_column(heading, overflow="fold")
    for run in summaries:
        names = Text(harmless(run.id)), Text(harmless(run.flock))
        table.add_row(*names, status_text(run.status), _started(run), str(run.steps), str(run.usage.calls))
    return table


def run_view(summary: RunSummary, run: Run) -> RenderableType:
    facts = {
        "run": run.id,
        "flock": summary.flock,
        "status": status_text(run.status),
        "error": summary.error,
        "started": _started(summary),
        "usage": usage_text(run.usage),
        "batch": summary.batch,
        "forked from": summary.forked_from,
    }
    heading = field_table({name: value for name, value in facts.items() if value})
    steps = [*run.steps, *filter(None, [run.unfinished])]
    return Group(heading, *_step_views(steps, 0), *map(question_view, run.pending))


def question_view(question: Question) -> RenderableType:
    who = f"{question.agent} asks (question {question.id})" if question.is_for_people else question.agent
    due = f" It is due at {question.due.astimezone():%Y-%m-%d %H:%M:%S %Z}." if question.due else ""
    asked = Text(harmless(f"\n{who}: {question.question}{due}"), "yellow")
    changes = {f"changed {name}": f"{before!r} → {now!r}" for name, (before, now) in question.changed.items()}
    read = {f"untrusted {source}": text for source, text in question.untrusted.items() if text}
    return Group(asked, Padding.indent(field_table({**question.inputs, **changes, **read}), 2))


def _step_views(steps: Sequence[Step], indent: int) -> Iterator[RenderableType]:
    for step in steps:
        notes = ["unfinished" if step.is_unfinished else f"{step.seconds:.2f} s"]
        if step.usage.calls:
            notes.append(usage_text(step.usage))
        if step.reused:
            notes.append("reused")
        elif step.changed:
            notes.append(f"not reused: {', '.join(step.changed)}")
        title = Text.assemble((harmless(f"\n{step.address} {step.agent}  "), "bold cyan"), ("; ".join(notes), "dim"))
        lines = {f"in {name}": value for name, value in step.inputs.items()}
        for effect in step.effects:
            if effect.kind == "tool":
                result = f"{effect.result} {effect.error}" if effect.error else effect.result
                lines[f"tool {effect.address}"] = f"{effect.name} {harmless(effect.ran or effect.request)} → {result}"
            elif effect.kind == "answer":
                given = f"{effect.by or 'someone'}, {_moment(effect.started).astimezone():%Y-%m-%d %H:%M}"
                answer = ", ".join(f"{name}: {value}" for name, value in effect.result.items())
                lines[f"answer {effect.address}"] = f"{effect.request['question']} → {answer} ({given})"
        lines |= {f"out {name}": value for name, value in step.outputs.items()}
        lines |= {note.kind.replace("_", " "): note.text for note in step.notes}
        if step.error:
            lines["error"] = step.error
        yield Padding.indent(title, indent)
        if not step.is_unfinished:
            lines["then"] = _decision(step)
        yield Padding.indent(field_table(lines), indent + 2)
        yield from _step_views(step.children, indent + 4)


def _decision(step: Step) -> str:
    decision = step.hand_off
    text = decision.next_agent or ("finish" if decision.outcome == "abstain" else decision.outcome)
    if decision.confidence is not None:
        text += f" (confidence {decision.confidence:.2f})"
    return f"{text}: {decision.reasoning}" if decision.reasoning else text


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _started(summary: RunSummary) -> str:
    return f"{summary.created.astimezone():%Y-%m-%d %H:%M}"
