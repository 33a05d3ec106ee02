"""One step: gather inputs, evaluate, validate, route."""

from __future__ import annotations

import asyncio
import copy
import warnings
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from flock.common.threads import invoke
from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.field import MISSING
from flock.engine.declare.router import checked, store
from flock.engine.declare.signature import as_dict
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.context import FlockContext, current_context
from flock.engine.run.identity import evaluation_identity
from flock.engine.run.pause import Paused
from flock.engine.run.scope import Scope
from flock.engine.run.state import State
from flock.errors import (
    AgentError,
    FlockError,
    InputError,
    OutputError,
    RoutingError,
    explain,
    nearest,
    shorten,
    stops_the_run,
)
from flock.handoff import HandOffRequest, name_of
from flock.results import Step

_NO_ROUTER = HandOffRequest()


async def take_step(scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> Step:
    amended = arrival.add_input_fields or arrival.add_output_fields or arrival.add_description
    variables = State(dict(arrival.add_values) if arrival.add_values else {}, scope.variables)
    active = ActiveStep(scope, agent.amended(arrival) if amended else agent, scope.next_address, variables)
    context, handled = FlockContext(active), None
    token = current_context.set(context)
    try:
        try:
            try:
                result = await _work(agent, context)
            except asyncio.CancelledError as stray:
                if (task := asyncio.current_task()) is None or task.cancelling():
                    raise
                raise AgentError(f"Agent {agent.name!r} awaited something that was cancelled.") from stray
        except Exception as error:
            hand_off, handled = await _route_error(agent, error, context), f"{type(error).__name__}: {error}"
        else:
            for name in arrival.add_values or ():
                variables.forget_unless_written(name)
            hand_off = await _route(agent, result, context)
        store(hand_off, context)
    except BaseException as stop:
        active.stop_tasks()
        if isinstance(stop, Paused):
            active.record_failures()
        raise
    finally:
        current_context.reset(token)
    return active.finish(hand_off, handled)


async def _work(agent: AnyAgent, context: FlockContext) -> dict[str, Any] | HandOffRequest:
    active = context._active
    active.inputs = _gather(active)
    inputs = _validate_inputs(active)
    if not agent.modules:
        return await _evaluate(agent, inputs, active)
    for module in agent.modules:
        await invoke(module.on_initialize, agent, active.inputs, context)
    for module in agent.modules:
        if (changed := await invoke(module.on_pre_evaluate, agent, active.inputs, context)) is not None:
            active.inputs = as_dict(changed)
            inputs = _validate_inputs(active)
    result = await _evaluate(agent, inputs, active)
    if isinstance(result, HandOffRequest):
        return result
    for module in agent.modules:
        if (changed := await invoke(module.on_post_evaluate, agent, active.inputs, context, result)) is not None:
            result = _validate_outputs(active.agent, changed, keep_undeclared=True)
    for module in agent.modules:
        await invoke(module.on_terminate, agent, active.inputs, context, result)
    return result


def _gather(active: ActiveStep) -> dict[str, Any]:
    agent, values = active.agent, {}
    for name, field in agent.input_signature.fields.items():
        if name in agent.starting_inputs:
            value = active.variables.own(name, MISSING)
            if value is MISSING and not field.optional:
                value = copy.copy(agent.starting_inputs[name])
        elif (value := active.lookup(name)) is MISSING and not field.optional:
            if not field.nullable:
                fix = "Pass it to the run, or have an earlier agent produce it."
                raise InputError(
                    f"Agent {agent.name!r} lacks its input {name!r}. {nearest(name, active.variables)} {fix}"
                )
            value = None
        if value is not MISSING:
            values[name] = value
    return values


def _validate_inputs(active: ActiveStep) -> Any:
    try:
        inputs = active.agent.input_signature.validate(active.inputs)
    except ValidationError as error:
        raise InputError(f"Agent {active.agent.name!r} got an invalid input: {explain(error)}") from None
    active.inputs = as_dict(inputs)
    return inputs if active.agent.takes_model else active.inputs


def _evaluate(agent: AnyAgent, inputs: Any, active: ActiveStep) -> Awaitable[dict[str, Any] | HandOffRequest]:
    if (cache := active.scope.run.cache) and (identity := evaluation_identity(active)):
        return cache.reuse(active, "evaluation", identity, partial(_compute, agent, inputs, active))
    return _compute(agent, inputs, active)


async def _compute(agent: AnyAgent, inputs: Any, active: ActiveStep) -> dict[str, Any] | HandOffRequest:
    return _accept(active.agent, await invoke(agent.evaluate, inputs))


def _accept(agent: AnyAgent, returned: Any) -> dict[str, Any] | HandOffRequest:
    if not isinstance(returned, HandOffRequest):
        return _validate_outputs(agent, returned)
    if returned.next_agent not in map(name_of, agent.handoffs):
        fix = "List it in `handoffs`, or leave the decision to the agent's router."
        raise RoutingError(f"Agent {agent.name!r} returned a hand-off to {returned.next_agent!r}. {fix}")
    return replace(returned, decided_by="transfer")


def _validate_outputs(agent: AnyAgent, returned: Any, keep_undeclared: bool = False) -> dict[str, Any]:
    signature = agent.output_signature
    if type(returned) is signature.model:
        return as_dict(returned)  # type: ignore[no-any-return]
    values = {} if returned is None and not signature else as_dict(returned)
    if not isinstance(values, dict):
        raise OutputError(f"Agent {agent.name!r} returned {shorten(repr(returned))}, not a dict of `{signature}`.")
    try:
        outputs: dict[str, Any] = as_dict(signature.validate(values))
    except ValidationError as error:
        raise OutputError(f"Agent {agent.name!r} gave an invalid output: {explain(error)}") from None
    if not values.keys() <= outputs.keys():
        if keep_undeclared or agent.open_outputs:
            return values | outputs
        dropped = ", ".join(str(name) for name in values if name not in outputs)
        warnings.warn(f"Agent {agent.name!r} returned outputs that it does not declare: {dropped}", stacklevel=1)
    return outputs


async def _route(agent: AnyAgent, result: dict[str, Any] | HandOffRequest, context: FlockContext) -> HandOffRequest:
    if isinstance(result, HandOffRequest):
        return result
    context._active.outputs = result
    context._active.variables.overwrite(result)
    if (router := agent.handoff_router) is None:
        return _NO_ROUTER
    try:
        return checked(await invoke(router.route, agent, result, context), router)
    except FlockError:
        raise
    except Exception as error:
        raise RoutingError(f"The router of {agent.name!r} raised {type(error).__name__}: {error}") from error


async def _route_error(agent: AnyAgent, error: Exception, context: FlockContext) -> HandOffRequest:
    if stops_the_run(error):
        raise error
    active = context._active
    active.stop_tasks()
    active.variables = State({}, active.scope.variables)  # The failed work's writes are dropped.
    try:
        for module in agent.modules:
            await invoke(module.on_error, agent, active.inputs, context, error)
        if (router := agent.handoff_router) is None:
            raise error
        return checked(await invoke(router.route_error, agent, error, context), router)
    except FlockError:
        raise
    except Exception as raised:
        raise AgentError(f"Agent {agent.name!r} raised {type(raised).__name__}: {raised}") from raised
