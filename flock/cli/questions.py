"""A paused run's questions: asked on a terminal, and otherwise printed with the command that answers them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import date, datetime
from typing import Any, Literal

from rich.console import Console

from flock.cli.options import Target
from flock.cli.output import tell
from flock.common.types import show_type, union
from flock.display.runs import question_view
from flock.display.text import harmless
from flock.errors import InputError
from flock.messages import JsonSchema
from flock.models.adapting.schemas import referent
from flock.results import Question, Result, Run
from flock.tables import from_text

_FORMATS = {"date": date, "date-time": datetime}
_TYPES = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
    "null": type(None),
}


def answer_types(question: Question) -> dict[str, Any]:
    """Each field's type, as far as reading typed text needs it. The engine validates the answer."""
    return {name: _type_of(field, question.schema) for name, field in question.schema.get("properties", {}).items()}


def _type_of(node: JsonSchema, root: JsonSchema) -> Any:
    if "$ref" in node:
        return _type_of(referent(root, node["$ref"]), root)
    if "enum" in node:
        return Literal[tuple(node["enum"])]
    if options := node.get("anyOf") or node.get("oneOf"):
        return union(*(_type_of(option, root) for option in options))
    return _FORMATS.get(node.get("format", "")) or _TYPES.get(str(node.get("type")), Any)


def _can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask_until_done(
    target: Target, result: Result, showing: Callable[[], AbstractContextManager[None]] = nullcontext
) -> Result:
    """Prompt and go on for as long as the run pauses. At the end of input it stays paused."""
    while _can_ask() and (questions := [asked for asked in result.run.pending if asked.is_for_people]):
        try:
            answer = _prompt(questions[0])
            with showing():
                result = target.flock.resume(questions[0], answer)
        except EOFError:
            tell("")
            break
        except InputError as error:
            if error.run is None or error.run.status != "paused":
                raise
            tell(str(error))
    return result


def _prompt(question: Question) -> dict[str, Any]:
    Console(stderr=True).print(question_view(question))
    answer: dict[str, Any] = {}
    types = answer_types(question)
    if question.kind == "approval":  # Changing them is rare, and is done with `flockctl resume`.
        types.pop("arguments", None)
    if not types:
        _read("Press Enter to go on")
    for name, annotation in types.items():
        field = question.schema["properties"][name]
        optional = name not in question.schema.get("required", ())
        hints = [field.get("description"), "yes or no" if annotation is bool else show_type(annotation)]
        label = f"{name} ({'; '.join(filter(None, [*hints, 'optional' if optional else None]))})"
        while name not in answer:
            text = _read(label)
            if optional and not text:
                break
            try:
                answer[name] = from_text(text, annotation)
            except InputError as error:
                tell(str(error))
    return answer


def _read(label: str) -> str:
    print(f"{harmless(label)}: ", end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()


def explain_pause(target: Target, run: Run) -> None:
    for question in run.pending:
        Console(stderr=True).print(question_view(question))
        if not target.flock.journal:
            tell("With no journal it cannot be answered later. Run it on a terminal, or without --no-journal.")
        elif question.is_for_people:
            tell(f"Answer with: {target.command('resume', run.id, *_answer_words(question))}")
        else:
            tell(f"A server continues it by itself. So does: {target.command('wake')}")


def _answer_words(question: Question) -> list[str]:
    fields = question.schema.get("required") or answer_types(question)
    words = [word for name in fields for word in ("--set", f"{name}=...")] or ["--answer", "{}"]
    return ["--question", question.id, *words]
