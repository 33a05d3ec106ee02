"""What decides an evaluation's result, part by part, so that the cache can also say what changed."""

from __future__ import annotations

from typing import Any

from flock.engine.check.graph import Graph
from flock.engine.declare.agent import AnyAgent, FlockAgent
from flock.engine.declare.code import Code, digest_of
from flock.engine.declare.definition import ChildCall, Definition
from flock.engine.declare.field import MISSING
from flock.engine.declare.signature import Signature
from flock.engine.llm.history import TOOL_MESSAGES, turns_seen_by
from flock.engine.run.active_step import ActiveStep
from flock.errors import WiringError
from flock.messages import ChatModel


class _Unknowable(Exception):
    """A child's router declares no targets, so any agent may take part."""


def evaluation_identity(active: ActiveStep) -> dict[str, Any] | None:
    """None if the agent may not be reused: Python code and tools have to be declared `pure`."""
    agent, definition = active.agent, active.scope.definition
    answered_by_model = agent.model_backed and agent.evaluator.reusable and not agent.tools
    if not (agent.pure or answered_by_model) or not (agent.output_signature or agent.handoffs):
        return None
    known, key = active.scope.run.identities, (agent, id(definition.model))
    if key not in known:
        read_by_children: set[str] = set()
        try:
            known[key] = _describe(agent, definition, read_by_children, {agent}), sorted(read_by_children)
        except _Unknowable:
            known[key] = None
    if known[key] is None:
        return None
    parts, names = known[key]
    seen = {name: value for name in names if (value := active.lookup(name)) is not MISSING}
    if turns := turns_seen_by(active):
        seen["flock.turns"] = turns
    if exchanged := active.variables.own(TOOL_MESSAGES):
        seen[TOOL_MESSAGES] = exchanged
    return {"inputs": seen | active.inputs, **parts}


def model_identity(model: ChatModel, settings: Any) -> dict[str, Any]:
    identity = dict(model.identity())
    return {"settings": [identity.pop("settings", None), settings], "model": identity}


def _describe(agent: AnyAgent, definition: Definition, read: set[str], above: set[AnyAgent]) -> dict[str, Any]:
    work, code = agent.declare_work(definition), agent.code()
    transfers = [definition.agents.get(to) if isinstance(to, str) else to for to in agent.handoffs]
    parts = {
        "signature": [_signature(agent.input_signature), _signature(agent.output_signature)],
        "instructions": agent.description,
        "tools": [
            [[tool.name, tool.description, tool.schema.json, tool.code().digest] for tool in agent.tools],
            [[target.name, target.description] for target in transfers if target],
        ],
        "code": code.digest,
    }
    if work.max_calls != 0:
        parts |= model_identity(definition.model_for(agent.model), [agent.evaluator.identity(), agent.max_turns])
    children = []
    for child in work.children + (_called_by_hand(code, definition) if work.calls_unknown_agents else []):
        for node in Graph(child.definition, child.start).nodes.values():
            if not node.routing.routes_known:
                raise _Unknowable
            added = (Signature.of(route.add_input_fields).fields for route in node.routing.routes)
            read.update(node.agent.input_signature.fields, (c.key for c in node.routing.conditions), *added)
            if node.agent not in above:
                models = [child.definition.model_for(model).identity() for model in node.routing.models]
                router = node.agent.handoff_router
                hooks = digest_of(
                    router and router.route,
                    dict(child.definition.callables),
                    *(h for m in node.agent.modules for h in m.hooks()),
                )
                inner = _describe(node.agent, child.definition, read, above | {node.agent})
                children.append([node.agent.name, inner, hooks, models])
    return parts | {"children": children} if children else parts


def _called_by_hand(code: Code, definition: Definition) -> list[ChildCall]:
    """The agents that Python code holds, or has the name of."""
    held = [found for found in code.objects if isinstance(found, FlockAgent)]
    named = [agent for name, agent in definition.agents.items() if code.mentions(name)]
    return [ChildCall(definition.including(agent), agent) for agent in held + named]


def _signature(signature: Signature) -> Any:
    try:
        return [
            signature.schema.json,
            digest_of(signature.model, *(field.annotation for field in signature.fields.values())),
        ]
    except WiringError:  # A Python agent may take types that have no JSON schema.
        return str(signature)
