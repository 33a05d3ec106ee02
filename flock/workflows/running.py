"""A workflow as a flock."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from flock.common.threads import run_blocking
from flock.core import Flock
from flock.errors import InputError, MissingInputError, nearest
from flock.limits import Limits
from flock.messages import ModelChoice
from flock.models.embeddings import Embedder, resolve_embedder
from flock.tools.web.addresses import Allowed
from flock.workflows.agents import AGENTS
from flock.workflows.enums import InputValueType, Operator
from flock.workflows.format import INPUT, Workflow
from flock.workflows.loading import Source, load
from flock.workflows.plan import Plan
from flock.workflows.returning import RETURN_VALUE
from flock.workflows.text import as_items
from flock.workflows.toolbox import Toolbox


def to_flock(
    workflow: Source,
    model: ModelChoice = None,
    *,
    embedder: str | Embedder | None = None,
    tools: Iterable[Any] = (),
    allow_private: Allowed | None = None,
    limits: Limits | None = None,
    **flock_options: Any,
) -> Flock:
    """One agent a task, the starting one first. A finished run's output is `return_value`.

    `tools` join the workflow's own, or replace those of the same name. `allow_private` lets its scrape and
    HTTP tools reach addresses that are not public; by default, the hosts in `$FLOCK_ALLOW_PRIVATE`. What
    `limits` does not name comes from the workflow.
    """
    workflow = load(workflow)
    config = workflow.config
    if allow_private is None:
        allow_private = os.environ.get("FLOCK_ALLOW_PRIVATE", "").replace(",", " ").split()
    plan = Plan(workflow, Toolbox(config, tools, allow_private), resolve_embedder(embedder))
    tasks = sorted(plan.graph.tasks.values(), key=lambda task: task.id != plan.graph.start)
    limits = Limits(max_steps=config.max_steps, max_time=config.max_time).updated(limits)
    if isinstance(model, Enum):  # A member of Dria's `Model`.
        model = f"{'openai' if model.value.startswith('gpt-') else 'ollama_chat'}/{model.value}"
    agents = [AGENTS[task.operator](task, plan) for task in tasks]
    return Flock(**{"name": "workflow", **flock_options}, model=model, agents=agents, limits=limits)


def run(workflow: Source, input: Any = None, model: ModelChoice = None, **options: Any) -> str:
    """Run a workflow and give its return value. The options are those of `run_async`."""
    return run_blocking(run_async(workflow, input, model, **options))


async def run_async(
    workflow: Source,
    input: Any = None,
    model: ModelChoice = None,
    *,
    memory: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    **options: Any,
) -> str:
    """`memory` replaces the workflow's first values for its keys. The other options go to `to_flock`."""
    workflow = load(workflow)
    flock = to_flock(workflow, model, **options)
    values = run_input(workflow, input, memory or {})
    if flock.checks_first and (missing := missing_from(values, flock)):
        needs = " and ".join("an input" if name == INPUT else f"memory={{{name!r}: ...}}" for name in missing)
        raise MissingInputError(f"The workflow needs {needs}.")
    result = await flock.run_async(input=values, run_id=run_id)
    return str(result[RETURN_VALUE])


def run_input(workflow: Workflow, input: Any, memory: Mapping[str, Any]) -> dict[str, Any]:
    """What the flock's run is given. A key that the workflow never reads is taken for a typing mistake."""
    read = (reference.key for reference in workflow.references() if reference.type is not InputValueType.STRING)
    known = dict.fromkeys(filter(None, [*(workflow.external_memory or ()), *read]))
    if not any(task.operator is Operator.SAMPLE for task in workflow.tasks):  # It finds its stacks by name.
        for key in memory:
            if key not in known:
                raise InputError(f"The workflow never reads {key!r}. {nearest(key, known)}")
    values = {key: _as_text(key, value) for key, value in memory.items() if value is not None}
    return values if input is None else {**values, INPUT: _as_text("input", [input])[0]}


def _as_text(key: str, value: Any) -> Any:
    try:
        return as_items(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"The value of {key!r} is neither text nor JSON data: {error}") from None


def missing_from(values: Mapping[str, Any], flock: Flock) -> list[str]:
    """What the caller must give and has not. The workflow's first agent requires all of that."""
    return [name for name in next(iter(flock.agents.values())).required_inputs if name not in values]
