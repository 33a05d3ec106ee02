"""Follows rows as far as the cache answers, with no call, no record, and none of the application's Python."""

from __future__ import annotations

from typing import Any

from flock.common.names import Owner
from flock.core import Flock
from flock.core.batch.rows import batch_of
from flock.core.nested import NestedFlock
from flock.core.runs.prepared import PreparedRun
from flock.errors import LimitError
from flock.evaluation.evaluating import with_cache
from flock.evaluation.scorer import Trial
from flock.extend import AnyAgent, AskModel, FlockContext, FlockModule, RouterChain, routers_in
from flock.limits import Budget, Limits
from flock.messages import Reply, Request, text_of
from flock.results import ENDED, Result
from flock.routers import AgentRouter, ConditionalRouter, DefaultRouter, LLMRouter, SwitchRouter

_PROMPTS_SHOWN = 3
_ROUTERS = {AgentRouter, ConditionalRouter, DefaultRouter, LLMRouter, RouterChain, SwitchRouter}


def rehearse(flock: Flock, start: str, rows: list[Any], owner: Owner | None) -> tuple[list[str], list[int]]:
    """The first prompts, and which rows end without a call."""
    rehearsal = _Rehearsal()
    copied = with_cache(flock, flock.cache)
    vars(copied).update(modules=(rehearsal, *flock.modules), guards=(), deps_for=None)  # Assigning is an edit.
    tried = iter(rows if flock.cache else rows[:_PROMPTS_SHOWN])
    outcomes = batch_of(copied.run_service, start, tried, 1, None, None, None, owner, _begin)
    return rehearsal.prompts, [index for index, outcome in enumerate(outcomes) if outcome.status in ENDED]


async def _begin(row: Any, prepared: PreparedRun) -> Result:
    prepared.is_recorded = False
    prepared.is_evaluation = True
    prepared.batch = Budget(Limits(max_calls=0))
    return await (row.begin(prepared) if isinstance(row, Trial) else prepared.begin())


class _Rehearsal(FlockModule):
    """As the outermost module, it keeps the first prompts, and stops a run before any work that is not a model's."""

    def __init__(self) -> None:
        self.prompts: list[str] = []

    async def on_initialize(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> None:
        only_asks = agent.model_backed and agent.evaluator.reusable
        only_calls = agent.only_delegates and not isinstance(agent, NestedFlock)  # That may have guards.
        has_hooks = (
            agent.modules or len(context.definition.modules) > 1 or callable(agent.instructions) or agent.reminder
        )
        _stop_if(has_hooks or not (only_asks or only_calls))

    async def around_model(self, request: Request, proceed: AskModel, context: FlockContext) -> Reply:
        if len(self.prompts) < _PROMPTS_SHOWN:
            self.prompts.append("\n\n".join(map(text_of, request.messages)))
        _stop_if(context.agent.tools)
        return await proceed(request)

    async def on_terminate(self, agent: AnyAgent, inputs: Any, context: FlockContext, result: Any) -> None:
        _stop_if({*map(type, routers_in(agent.handoff_router))} - _ROUTERS)


def _stop_if(would_work: object) -> None:
    if would_work:
        raise LimitError("An estimate runs nothing.", limit="max_calls")
