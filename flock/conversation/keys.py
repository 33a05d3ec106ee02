"""Calls an agent with an API key that stays out of the run's values, and so out of the journal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flock.engine.agent import AnyAgent
from flock.engine.calls import call
from flock.engine.chat import ChatModel
from flock.engine.context import FlockContext
from flock.engine.definition import ModelChoice
from flock.engine.results import Result
from flock.engine.threads import for_caller
from flock.models import Model


def call_with_key(context: FlockContext, agent: AnyAgent, inputs: Mapping[str, Any], api_key: str | None) -> Result:
    """The key serves every model that the call reaches, except those with a key of their own."""
    if not api_key:
        return context.call(agent, inputs)  # type: ignore[no-any-return]
    definition = context.draft.scope.definition

    def resolve(choice: ModelChoice) -> ChatModel:
        model = definition.resolve_model(choice)
        return model.with_api_key(api_key) if isinstance(model, Model) else model

    keyed = replace(definition, model=resolve(definition.model), resolve_model=resolve)
    return for_caller(call(context.draft, agent, inputs, nested=keyed))  # type: ignore[no-any-return]
