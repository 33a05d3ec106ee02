"""Calls an agent with a flow's model and API key, which stay out of the run's values and so out of the journal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from flock.extend import AnyAgent, current_context
from flock.messages import ChatModel, ModelChoice
from flock.models import Model
from flock.results import Result


def call_agent(agent: AnyAgent, inputs: Mapping[str, Any], default: ModelChoice, api_key: str | None) -> Result:
    """`default` and `api_key` serve all that the call reaches, except what has a model or a key of its own."""
    context = current_context.get()
    if not (default or api_key):
        return context.call(agent, inputs)
    definition = context.definition
    main = default or definition.model
    given_with = definition.resolve_model(main) if main else None

    def resolve(choice: ModelChoice) -> ChatModel:
        model = definition.resolve_model(choice)
        return model.with_api_key(api_key, given_with) if api_key and isinstance(model, Model) else model

    keyed = replace(definition, model=resolve(main), resolve_model=resolve)
    return context.call(agent, inputs, within=keyed)
