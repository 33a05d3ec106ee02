"""What releases 0.1 (format 1) and 0.2 (format 2) stored otherwise, and how it is read now.

An older record is known by its shape, since a run that one release began and the next continued holds both.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from flock.address import Address
from flock.engine.check.analysis import Analysis
from flock.engine.declare.parameters import split_context
from flock.engine.declare.signature import Signature, parameters_of
from flock.engine.declare.tool import FunctionSchema
from flock.engine.run.retries import GIVEN_UP, given_up
from flock.errors import WiringError
from flock.journal.format.codec import Encoder, digest
from flock.messages import JsonSchema, Request, Schema
from flock.results import Effect, Question, Step

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.declare.definition import Definition

DEFAULT_MODELS = ("local/HuggingFaceTB/SmolLM3-3B", "local/HuggingFaceTB/SmolLM2-1.7B-Instruct")
"""The default models of 0.2 and 0.1, whose names went into the key of a command line's open batch."""
_REACHED = re.compile(r"LimitError: .*?The run reached (max_\w+)=([\d.]+(?:e-\d+)?\b)")
_SESSION = "flock.session."
_ENDED_AS = {"Interrupted.": "running", "interrupted": "running", "Cancelled.": "cancelled"}


def upgraded_record(kind: str, body: dict[str, Any], address: str) -> tuple[str, dict[str, Any]]:
    """The kind and the body that this release would have written."""
    if kind == "turns":
        return "conversation", {"turns": body}
    if kind in ("model", "tool", "mark", "answer") and "key" not in body:
        body |= {"key": None, "is_keyed": False}
    elif kind in ("model", "answer") or (kind in ("tool", "mark") and "is_error" not in body):
        body |= {"key": None, "older_key": body.get("older_key") or body["key"]}
    if kind in ("tool", "mark") and "is_error" not in body:
        body |= _upgraded_tool_call(body, Address(address))
    elif kind == "failure" and "failure" not in body:
        body["failure"] = {"kind": body["kind"], "message": body["message"], "details": {"status": body["status"]}}
    elif kind == "end" and "error" in body:
        body |= _upgraded_ending(body)
    elif kind == "correction" and "outputs" in body:
        body["out"] = body["outputs"]
    elif kind == "step" and "restart" in body:
        body |= _upgraded_restart(body)
    return kind, body


def _upgraded_tool_call(body: dict[str, Any], address: Address) -> dict[str, Any]:
    """No tool said that it only reads. One that failed has acted if its start is on record."""
    result = str(body["result"])
    is_error = result.startswith("Error: ") or address.endswith(".failed")
    is_transfer = body["name"].startswith("transfer_to_") and result.startswith("Passed on to ")
    is_a_tools = bool(body.get("older_key") or not body.get("is_keyed", True)) and not address.is_inside_model
    return {"is_error": is_error, "is_transfer": is_transfer, "acts": is_a_tools and not (is_error or is_transfer)}


def _upgraded_restart(body: dict[str, Any]) -> dict[str, Any]:
    """Its tool calls stood in the record, and its agent was told of them otherwise."""
    flags: dict[str, Any] = {
        "key": None,
        "ran": None,
        "reads": None,
        "delta": [],
        "is_error": False,
        "is_in_doubt": False,
    }
    calls = [
        {
            "origin": f"earlier:{at}",
            "name": call["name"],
            "arguments": call["request"],
            "result": call["result"],
            **flags,
        }
        for at, call in enumerate(body["restart"])
    ]
    held = {"calls": calls, "used": [], "next": -1, "until": [body["agent"]]}
    return {"is_restart": True, "delta": [*body.get("delta", ()), *[["set", GIVEN_UP, held]] * bool(calls)]}


def calls_given_up(steps: Sequence[Step]) -> dict[str, Any] | None:
    """If a run stands in a retry. That was not marked, but its router counted it, or had handled an error."""
    held = None
    for count, step in enumerate(steps, 1):
        is_counted = any(how == "set" and name.startswith("flock.retries.") for how, name, _ in step.delta)
        if is_counted or step.error:
            held = given_up(held, steps[:count], step.hand_off.next_agent)
        elif held and step.agent in held["until"]:
            held = None
    return held


def session_writes(delta: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """A session's values were variables of the run, under a prefix."""
    return {name.removeprefix(_SESSION): value for _, name, value in delta if name.startswith(_SESSION)}


def classified(question: Question) -> Question:
    """With its kind and its tool, which only its address and its text told."""
    address = Address(question.id)
    if address.call == address:
        return question
    is_approval = "!" not in address.removeprefix(address.call)
    tool = question.question.removeprefix("Allow " * is_approval).partition("(")[0]
    return replace(question, kind="approval" if is_approval else "in_doubt", tool=tool)


def _upgraded_ending(body: dict[str, Any]) -> dict[str, Any]:
    """Its error was one text, and an interruption or a refusal had the status `failed`."""
    error = body["error"]
    kind, _, message = error.partition(": ")
    details = {"addresses": body.get("retry", [])}
    if reached := _REACHED.match(error):
        details |= {"limit": reached[1], "allowed": float(reached[2])}
    ended_as = body.get("ended_as") or _ENDED_AS.get(error, body["status"])
    return {
        "status": _ENDED_AS.get(ended_as, ended_as),
        "failure": {"kind": kind, "message": message, "details": details},
    }


def upgraded_turn(body: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not note who passed the customer on. An empty name stands for that agent."""
    if "path" not in body:
        return body
    return {"agents": ["", *body["path"]], "messages": body["messages"]}


def with_first_agent(agents: Sequence[str], definition: Definition, start: AnyAgent) -> Sequence[str]:
    """A session's active agents. If it is not known who passed the customer on, that is the first agent who can."""
    if not agents or agents[0]:
        return agents
    holders = [name for name in agents[1:] if name != start.name]
    nodes = Analysis(definition, start, {}).graph.nodes
    able = (name for name, node in nodes.items() if any(route.target in holders for _, route in node.outgoing))
    return [next((name for name in able if name not in holders), start.name), *holders]


def is_same_cache_entry(stored: Mapping[str, str], wanted: Mapping[str, str]) -> bool:
    """Release 0.1 keyed a folder flow's results on Flock's own bytecode too, which says nothing of them."""
    return "signature" in stored and all(stored.get(part) == wanted.get(part) for part in ("instructions", "model"))


def unkeyed_digest(effect: Effect) -> str:
    """What format 1 knew any request by. A recording still knows a tool call or a question by it."""
    if not isinstance(request := effect.request, Request):
        return digest([effect.name, Encoder(None).shown(request)])
    tools = [[tool.name, _with_bound_values(tool)] for tool in request.tools]
    return digest([list(request.messages), request.schema and request.schema.json, tools], "messages")


def _with_bound_values(tool: Schema) -> JsonSchema:
    """A function's schema as 0.1 read it. It may hold a key, so it is only ever digested."""
    if not isinstance(tool, FunctionSchema):
        return tool.json
    try:
        schema = Signature(split_context(parameters_of(tool.function)[0])[0], closed=True).schema
    except WiringError:  # It was no tool then.
        return tool.json
    return {key: value for key, value in schema.json.items() if key != "title"}
