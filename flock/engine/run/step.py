"""One step: gather inputs, evaluate, validate, route."""

from __future__ import annotations

import asyncio
import copy
import warnings
from dataclasses import asdict, replace
from typing import Any, TypeVar

from pydantic import ValidationError

from flock.address import ROUTER
from flock.common.threads import invoke
from flock.common.values import as_dict, only
from flock.engine.declare.agent import AnyAgent, Instructions
from flock.engine.declare.field import MISSING
from flock.engine.declare.misreadings import require_meant
from flock.engine.declare.module import is_nothing, overrides
from flock.engine.declare.router import checked, store
from flock.engine.llm.conversation import to_active_agent
from flock.engine.llm.prompts import TemplateWithText
from flock.engine.run import guarding, marking, retries
from flock.engine.run.active_step import INSTRUCTIONS, ActiveStep
from flock.engine.run.context import FlockContext, current_context
from flock.engine.run.makers import named
from flock.engine.run.pause import Paused
from flock.engine.run.reuse import reuse_pure
from flock.engine.run.scope import Scope
from flock.engine.run.state import State
from flock.engine.run.verdict import SHORTFALLS, cached_in, gives_up, judged, turned_down
from flock.errors import (
    AgentError,
    FlockError,
    GuardError,
    InputError,
    OutputError,
    RoutingError,
    described,
    explain,
    nearest,
    shorten,
    stops_the_run,
)
from flock.handoff import HandOffRequest, name_of
from flock.results import Step
from flock.trust import joined

T = TypeVar("T")
_NO_ROUTER = HandOffRequest()
_TRANSFER, _FINAL = "flock.transfer", "flock.validated"


async def take_step(scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> Step:
    amended = arrival.add_input_fields or arrival.add_output_fields or arrival.add_description
    variables = State(dict(arrival.add_values) if arrival.add_values else {}, scope.variables)
    active = ActiveStep(scope, agent.amended(arrival) if amended else agent, scope.next_address, variables)
    if amended:
        active.additions = arrival
    if agent.modules or scope.definition.modules:
        active.modules = named((*scope.definition.modules, *agent.modules))
    if retries.GIVEN_UP in scope.variables.layer:
        active.earlier_attempts = retries.EarlierAttempts.before(active)
    follows_up = scope.run.conversation and not (scope.steps or scope.caller) and scope.run.conversation.follows_up
    if follows_up:
        active.keep_tool_writes([("set", name, value) for name, value in follows_up["values"].items()])
    if is_wary := (scope.definition.untrusted or marking.SEEN in scope.variables.layer or scope.caller or follows_up):
        marking.begin(active, arrival)
    context, handled = FlockContext(active), None
    token = current_context.set(context)
    try:
        if scope.guards and (
            scope.is_at_start or scope.run.forked_in or (scope.run.replay and scope.run.replay.forked)
        ):
            await guarding.check_input(active)
        try:
            try:
                result = await _work(agent, active)
            except asyncio.CancelledError as stray:
                if (task := asyncio.current_task()) is None or task.cancelling():
                    raise
                raise AgentError(f"Agent {agent.name!r} awaited something that was cancelled.") from stray
        except Exception as error:
            active.raise_pause()
            if scope.run.replay and (scope.caller or agent.handoff_router) and not stops_the_run(error):
                scope.run.replay.require_caught_up(active.maker(), error)
            hand_off, handled = await _route_error(agent, error, active), described(error)
        else:
            for name in arrival.add_values or ():
                variables.forget_unless_written(name)
            if (is_wary or active.marks) and isinstance(result, dict):
                marking.mark_outputs(active, result)
            hand_off = await _route(agent, result, active)
        if hand_off.result_updates or hand_off.override_context or hand_off.output_to_input_merge_strategy == "add":
            store(hand_off, context)
        if handled or hand_off.retry or active.earlier_attempts:
            retries.hand_on(active, hand_off, has_failed=bool(handled))
        if scope.run.conversation and not scope.caller:
            hand_off = to_active_agent(active, hand_off)
        if active.has_notes or active.children or SHORTFALLS in scope.variables.layer:
            hand_off = judged(active, hand_off, has_failed=bool(handled))
        if scope.guards and hand_off.outcome != "next":
            await guarding.check_output(active)
        if is_wary or active.marks:
            marking.end(active, hand_off)
        active.raise_pause()
        if active.to_cache:
            await active.keep_replies()
        if scope.run.cache and gives_up(active, hand_off):  # A new run must get the chance to do better.
            await scope.run.cache.drop([*cached_in(turned_down([*scope.steps, active.finish(hand_off, None)]))])
    except GeneratorExit:  # Its loop is gone, so there is nothing to await with.
        raise
    except BaseException as stop:
        has_paused = isinstance(stop, Paused) or (isinstance(stop, BaseExceptionGroup) and stop.subgroup(Paused))
        if active.marks and isinstance(stop, FlockError):
            stop.untrusted = joined(stop.untrusted, active.marks)
        await (active.keep_replies() if has_paused else active.give_up(stop))
        if scope.caller:  # Also on a pause, since another of its calls may yet fail.
            scope.caller.adopt(active.effects, active.children)
        if has_paused:
            active.raise_pause()
        if isinstance(stop, GuardError) and scope.run.cache:  # What was refused may have come from any step.
            await scope.run.cache.drop([*cached_in([*scope.steps, active.finish(_NO_ROUTER, None)])])
        raise
    finally:
        current_context.reset(token)
    if active.failures:  # A recording must meet them again.
        active.record_failures()
    if scope.run.forked_in and not scope.caller:
        scope.run.forked_in = ()
    return active.close(hand_off, handled)


async def _work(agent: AnyAgent, active: ActiveStep) -> dict[str, Any] | HandOffRequest:
    active.inputs = _gather(active)
    inputs, run = _validate_inputs(active), active.scope.run
    if (signature := active.agent.input_signature).has_factories:
        if run.replay and (first := run.replay.find_inputs(active.address, signature, inputs)) is not None:
            inputs, active.inputs = first, as_dict(first)
        elif run.recorder:
            run.recorder.add_inputs(active.address, signature, inputs)
    if active.modules:
        for hook, context in _hooks(active, "on_initialize"):
            await invoke(hook, agent, active.inputs, context)
        for hook, context in _hooks(active, "on_pre_evaluate"):
            if not is_nothing(changed := await invoke(hook, agent, active.inputs, context)):
                active.inputs = as_dict(changed)
                inputs = _validate_inputs(active)
    if agent.instructions:
        await _instruct(active, agent.instructions)
    returned = await (_evaluate_with_cache(agent, inputs, active) if run.cache else invoke(agent.evaluate, inputs))
    active.raise_pause()
    if run.replay:
        run.replay.require_used(active.address, "")
    accept = _accept_transfer if isinstance(returned, HandOffRequest) else _validate_outputs
    result = accept(active.agent, returned)
    if active.to_cache:
        await active.keep_replies()
    if active.modules and not isinstance(result, HandOffRequest):
        for hook, context in _hooks(active, "on_post_evaluate"):
            if not is_nothing(changed := await invoke(hook, agent, active.inputs, context, result)):
                result = _validate_outputs(active.agent, changed, keep_undeclared=True)
        for hook, context in _hooks(active, "on_terminate"):
            await invoke(hook, agent, active.inputs, context, result)
    return result


def _hooks(active: ActiveStep, hook: str) -> list[tuple[Any, FlockContext]]:
    return [(getattr(m, hook), FlockContext(active, name)) for name, m in active.modules if overrides(m, hook)]


async def _instruct(active: ActiveStep, instructions: Instructions) -> None:
    """For this step, the agent is a copy with its instructions in the description."""
    agent = active.agent = copy.copy(active.agent)
    if isinstance(instructions, str):
        vars(agent)["description"] = f"{agent.description}\n\n{instructions}".strip()
    elif text := await invoke(instructions, FlockContext(active, INSTRUCTIONS)):
        if not isinstance(text, str):
            raise AgentError(f"The instructions of {agent.name!r} gave {shorten(repr(text))}, not text.")
        vars(agent)["description"] = TemplateWithText(agent.description, text, instructions)


def _gather(active: ActiveStep) -> dict[str, Any]:
    agent, starting, values = active.agent, active.agent.starting_inputs, {}
    for name, field in agent.input_signature.fields.items():
        if name in starting:
            value = active.variables.own(name, MISSING)
            if value is MISSING and not field.optional:
                value = copy.copy(starting[name])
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
        inputs = (signature := active.agent.input_signature).validator(active.inputs)
        if signature.may_misread:  # An untyped output of a model is text.
            texts = {name: value for name, value in active.inputs.items() if type(value) is str}
            require_meant(only(as_dict(inputs), texts), texts.copy)
    except ValidationError as error:
        raise InputError(f"Agent {active.agent.name!r} got an invalid input: {explain(error)}") from None
    active.inputs = inputs if type(inputs) is dict else as_dict(inputs)
    return inputs if active.agent.takes_model else active.inputs


async def _evaluate_with_cache(agent: AnyAgent, inputs: Any, active: ActiveStep) -> Any:
    """A model-backed agent always runs. Its model calls are reused one by one, by what would be sent."""
    if agent.model_backed or not active.is_pure or not (agent.output_signature or agent.handoffs):
        return await invoke(agent.evaluate, inputs)

    async def evaluate() -> dict[str, Any]:
        returned = await invoke(agent.evaluate, inputs)
        if isinstance(returned, HandOffRequest):
            return {_TRANSFER: asdict(returned)}
        is_final = type(returned) in active.agent.output_signature.classes
        return {_FINAL: returned} if is_final else _as_outputs(active.agent, returned)

    signatures = active.agent.input_signature, active.agent.output_signature
    types = [[*signature.classes, *(f.annotation for f in signature.fields.values())] for signature in signatures]
    key = {
        "inputs": active.inputs,
        "signature": list(map(str, signatures)),
        "instructions": str(active.agent.description),
    }
    values = await reuse_pure(active, [agent.code(), types], key, evaluate)
    return HandOffRequest(**values[_TRANSFER]) if _TRANSFER in values else values.get(_FINAL, values)


def _accept_transfer(agent: AnyAgent, returned: HandOffRequest) -> HandOffRequest:
    if returned.next_agent not in map(name_of, agent.handoffs):
        fix = "List it in `handoffs`, or leave the decision to the agent's router."
        raise RoutingError(f"Agent {agent.name!r} returned a hand-off to {returned.next_agent!r}. {fix}")
    return replace(returned, decided_by="transfer")


def _validate_outputs(agent: AnyAgent, returned: Any, keep_undeclared: bool = False) -> dict[str, Any]:
    signature = agent.output_signature
    if type(returned) in signature.classes:
        return as_dict(returned)  # type: ignore[no-any-return]
    values = returned if type(returned) is dict else _as_outputs(agent, returned)
    try:
        valid = signature.validator(values)
    except ValidationError as error:
        raise OutputError(f"Agent {agent.name!r} gave an invalid output: {explain(error)}") from None
    outputs: dict[str, Any] = valid if type(valid) is dict else as_dict(valid)
    if not values.keys() <= outputs.keys():
        if keep_undeclared or agent.open_outputs:
            return values | outputs
        dropped = ", ".join(str(name) for name in values if name not in outputs)
        warnings.warn(f"Agent {agent.name!r} returned outputs that it does not declare: {dropped}", stacklevel=1)
    return outputs


def _as_outputs(agent: AnyAgent, returned: Any) -> dict[str, Any]:
    signature = agent.output_signature
    values = {} if returned is None and not signature else signature.values_of(returned)
    if not isinstance(values, dict):
        raise OutputError(f"Agent {agent.name!r} returned {shorten(repr(returned))}, not a dict of `{signature}`.")
    return values


async def _route(agent: AnyAgent, result: dict[str, Any] | HandOffRequest, active: ActiveStep) -> HandOffRequest:
    if isinstance(result, HandOffRequest):
        return result
    active.outputs = result
    active.variables.overwrite(result)
    if (router := agent.handoff_router) is None:
        return _NO_ROUTER
    try:
        return checked(await invoke(router.route, agent, result, FlockContext(active, ROUTER)), router)
    except FlockError:
        raise
    except Exception as error:
        raise RoutingError(f"The router of {agent.name!r} raised {described(error)}") from error


async def _route_error(agent: AnyAgent, error: Exception, active: ActiveStep) -> HandOffRequest:
    if stops_the_run(error):
        raise error
    await active.give_up(error)
    active.to_cache = ()
    active.variables = State({}, active.scope.variables)  # The failed work's writes are dropped, but not its tools'.
    active.variables.write(*active.tool_writes)
    active.marked_until = 0
    try:
        for hook, context in _hooks(active, "on_error"):
            await invoke(hook, agent, active.inputs, context, error)
        if (router := agent.handoff_router) is None:
            raise error
        return checked(await invoke(router.route_error, agent, error, FlockContext(active, ROUTER)), router)
    except FlockError:
        raise
    except Exception as raised:
        raise AgentError(f"Agent {agent.name!r} raised {described(raised)}") from raised
