"""Whether a recorded run still fits its flock, and where it can be forked."""

from __future__ import annotations

import hashlib
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.code import read_code
from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import all_members
from flock.errors import JournalError, ResumeError, explain, nearest
from flock.journal.history import History
from flock.journal.records import Body, any_digest
from flock.journal.rows import ENDED
from flock.results import Step


def misfit_of(step: Step, body: Body, definition: Definition) -> str | None:
    agents = definition.agents
    for name in (step.agent, step.hand_off.next_agent if step.hand_off.outcome == "next" else None):
        if name and name not in agents:
            return f"step {step.address} involves {name!r}, which is gone. {nearest(name, agents)}"
    if step.error is None and step.hand_off.decided_by != "transfer":
        try:
            _types_only(agents[step.agent].output_signature, tuple(body.get("updated", ()))).validate(step.outputs)
        except ValidationError as error:
            return f"the outputs of {step.agent!r} have changed since step {step.address}: {explain(error)}."
    return None


@lru_cache(maxsize=1024)
def _types_only(signature: Signature, updated: tuple[str, ...]) -> Signature:
    """Without a class's own validators, which have had their say, and the outputs that a router replaced."""
    return Signature(field for name, field in signature.fields.items() if name not in updated)


def cannot_go_on(run_id: str, what: str) -> ResumeError:
    ways = "Restore it, fork from an earlier step, or go on at an agent of your choice with resume(restart_at=...)."
    return ResumeError(f"Run {run_id} no longer fits this flock: {what} The run is as it was. {ways}")


def definition_digest(definition: Definition) -> str:
    """Changes with a flock's prompts, types, tools, routes and models, and with its agents' own functions."""
    agents = {name: _described(agent, definition) for name, agent in sorted(definition.agents.items())}
    return any_digest([agents, _name(definition.model), [type(module).__name__ for module in definition.modules]])[:12]


def _described(agent: AnyAgent, definition: Definition) -> str:
    evaluator, instructions = agent.evaluator, agent.instructions
    return any_digest(
        [
            str(agent.description),
            instructions if isinstance(instructions, str) else code_digest(instructions),
            [str(agent.input_signature), str(agent.output_signature), _name(agent.model), agent.max_turns],
            [[tool.name, tool.description, tool.schema.json] for tool in all_members(agent.tools)],
            [type(part).__name__ for part in (evaluator, agent.handoff_router, *agent.modules)],
            [[route.target, route.outcome, route.label] for route in agent.declare(definition)[1].routes],
            getattr(evaluator, "examples", None),
            getattr(evaluator, "settings", None),
            None if agent.model_backed else code_digest(agent.code()),
        ]
    )


def code_digest(function: Any) -> str | None:
    code = getattr(function, "__code__", None)
    return code and hashlib.sha256(ascii(read_code(code).text).encode()).hexdigest()[:12]


def _name(model: Any) -> Any:
    return getattr(model, "name", model)


def step_index(history: History, step: int | str) -> int:
    """A run that has not ended can also be forked at the step that it was about to take."""
    steps = history.top_steps
    path = [body["agent"] for _, body in steps]
    if history.row.status not in ENDED and (
        upcoming := steps[-1][1]["to"].get("next_agent") if steps else history.row.start
    ):
        path.append(upcoming)
    if isinstance(step, str):
        if path.count(step) != 1:
            at = [index for index, agent in enumerate(path) if agent == step]
            hint = f"Give one of the step numbers {at[:20]}." if at else nearest(step, dict.fromkeys(path))
            raise JournalError(f"{step!r} ran {len(at)} times in run {history.row.id}. {hint}")
        return path.index(step)
    if not -len(path) <= step < len(path):
        raise JournalError(f"Run {history.row.id} has steps 0 to {len(path) - 1}, not {step}.")
    return step % len(path)
