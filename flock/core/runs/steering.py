"""Sending a message to a run that is under way. Its sender learns whether a model will get it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from functools import partial
from typing import Any

from flock.common.names import Owner
from flock.common.threads import turn_at
from flock.core.runs.prepared import new_id
from flock.core.runs.service import RunService
from flock.core.runs.waking import deliver
from flock.engine.check.graph import Graph, Node
from flock.engine.declare.agent import FlockAgent
from flock.engine.llm.evaluator import DeclarativeEvaluator
from flock.engine.run.recording import MESSAGE, Signal
from flock.engine.run.runtime import LocalRuntime
from flock.engine.run.scheduler import advance
from flock.engine.run.scope import RunState, Scope
from flock.errors import ConflictError, InputError, shorten
from flock.journal.format.records import ModelRecord
from flock.journal.read.log import RunLog
from flock.journal.storage.signals import StoredInbox, delete_signal
from flock.journal.storage.writer import Write
from flock.limits import Budget, Limits
from flock.messages import Usage

_LOOK_SECONDS = 0.05


async def send_message(
    service: RunService, run_id: str, text: str, key: str | None, owner: Owner | None, deps: Any
) -> None:
    if not (isinstance(text, str) and text.strip()):
        raise InputError(f"A message is text, not {shorten(repr(text))}.")
    row = await service.find(run_id, owner)
    database = service.store().database
    log = service.log(row)
    message = Signal(MESSAGE, key or new_id(), text, time.time())
    async with turn_at(("message", row.id)):  # Each must know what guards have spent on the others.
        row = await service.find(run_id)
        await database.read(lambda: log.read_on(database, row))
        if service.flock.guards:
            waiting = await database.read(StoredInbox(database, row.id, log.taken).left)
            is_waiting = any((sent.id, sent.value) == (message.id, text) for sent in waiting)
            # No guard is paid for a message that has passed before, or cannot be delivered.
            if not (is_waiting or message.id in log.taken or row.takes_no_more_steps):
                await _pass_guards(service, log, text, deps, waiting)
        await deliver(service, row, message)
    while True:
        row = await service.find(run_id)
        await database.read(lambda: log.read_on(database, row))  # noqa: B023
        is_open = row.status in ("running", "paused")
        if message.id in log.taken or (is_open and _is_sure_to_listen(service, log)):
            return
        if not (
            row.status == "running"
            and (service.cluster() or await database.read(partial(service.store().is_busy, row)))
            and _may_listen(service, log)
        ):
            await database.writer.write(Write(work=lambda: delete_signal(database, run_id, message)))
            raise ConflictError(f"Run {run_id} is {row.status}, and no model of it is going to see the message.")
        await asyncio.sleep(_LOOK_SECONDS)


async def _pass_guards(service: RunService, log: RunLog, text: str, deps: Any, waiting: Sequence[Signal]) -> None:
    """In the place of the input's `message` or first text, in a run of its own that does nothing else."""
    definition = service.definition()
    owner = log.row.owner or None
    budget = Budget(Limits(), outer=_budget_of(service, log, waiting))
    given = await service.store().database.read(lambda: log.input)
    deps = await service.deps(deps, owner, dict(given), log.row)
    texts = [name for name, value in given.items() if isinstance(value, str)]
    given |= dict.fromkeys(["message"] if "message" in texts or not texts else texts[:1], text)
    run = RunState(log.row.id, LocalRuntime(), deps, owner=owner)
    run.open_store = lambda: service.store().values_of(run.id, owner, log.row.session)
    scope = Scope(run, replace(definition, agents={"message": FlockAgent("message")}), budget, given)
    try:
        await advance(scope, "message")
    finally:
        if budget.usage.calls:  # Only the run's holder may record it, so it travels as a message with no text.
            with suppress(ConflictError):
                await deliver(service, log.row, Signal(MESSAGE, new_id(), "", time.time(), spent=astuple(budget.usage)))


def _budget_of(service: RunService, log: RunLog, waiting: Sequence[Signal]) -> Budget:
    """The run's, with what guards have spent for it that it has not yet taken note of."""
    budget = Budget(service.definition(log.limits).limits)
    budget.usage = sum((Usage(*signal.spent) for signal in waiting), log.usage)
    return budget


def _is_sure_to_listen(service: RunService, log: RunLog) -> bool:
    """Whether the run cannot end before one of its own steps has looked for messages again."""
    if not (graph := _graph_from_here(service, log)):
        return False
    replies = [
        r for r in log.open if isinstance(r, ModelRecord) and r.address.parent.is_top and r.address.role == "agent"
    ]
    may_have_answered = bool(replies) and not replies[-1].reply.get("tool_calls")
    start = graph.nodes[graph.start]
    may_have_left = may_have_answered or (start.agent.handoffs and log.row.status == "running")
    deaf = [] if _listens(start) and not may_have_left else [start]
    for node in deaf:
        if node.ends or not node.routing.routes_known:
            return False
        following = (graph.nodes[edge.route.target] for edge in node.outgoing)
        deaf += [other for other in following if other not in deaf and not _listens(other)]
    return True


def _may_listen(service: RunService, log: RunLog) -> bool:
    graph = _graph_from_here(service, log)
    return bool(graph) and any(node.work.models or not node.routing.routes_known for node in graph.nodes.values())  # type: ignore[union-attr]


def _graph_from_here(service: RunService, log: RunLog) -> Graph | None:
    definition = service.definition()
    return Graph(definition, definition.agents[log.upcoming]) if log.upcoming in definition.agents else None


def _listens(node: Node) -> bool:
    agent = node.agent
    has_our_loop = type(agent.evaluator).evaluate is DeclarativeEvaluator.evaluate
    return agent.model_backed and has_our_loop and bool(agent.output_signature)
