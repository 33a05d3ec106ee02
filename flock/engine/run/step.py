"""One step: gather inputs, evaluate, validate, route."""

from __future__ import annotations

import asyncio
import copy
import warnings
from dataclasses import asdict, replace
from typing import Any, TypeVar
from weakref import ref

from pydantic import ValidationError

from flock.address import ROUTER
from flock.common.threads import invoke, invoke_method
from flock.common.values import as_dict, only
from flock.engine.declare.agent import AnyAgent, Instructions
from flock.engine.declare.field import MISSING
from flock.engine.declare.misreadings import require_meant
from flock.engine.declare.module import is_nothing, overrides
from flock.engine.declare.router import checked, store
from flock.engine.llm.conversation import to_active_agent
from flock.engine.llm.prompts import TemplateWithText
from flock.engine.run import marking, retries
from flock.engine.run.active_step import INSTRUCTIONS, ActiveStep
from flock.engine.run.context import FlockContext, current_context
from flock.engine.run.makers import named
from flock.engine.run.pause import Paused
from flock.engine.run.scope import Scope
from flock.engine.run.state import State
from flock.engine.run.strays import under_way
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
_TRANSFER = "flock.transfer"
_FINAL = "flock.validated"


async def take_step(scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> Step:
    active = _begin(scope, agent, arrival)
    token = current_context.set(FlockContext(active))
    under_way.add(reference := ref(active))
    handled = None
    try:
        if scope.guards:
            await _guard_input(active)
        try:
            result = await _work(agent, active)
        except (Exception, asyncio.CancelledError) as stop:
            hand_off, handled = await _recover(agent, active, stop)
        else:
            hand_off = await _route(agent, active, arrival, result)
        hand_off = await _settle(active, hand_off, handled)
    except GeneratorExit:  # Its loop is gone, so there is nothing to await with.
        raise
    except BaseException as stop:
        error = _unless_stray(agent, stop)
        await _abandon(active, error)
        if error is stop:
            raise
        raise error from stop
    finally:
        under_way.discard(reference)
        current_context.reset(token)
    return active.close(hand_off, handled)


def _begin(scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> ActiveStep:
    variables = State(dict(arrival.add_values) if arrival.add_values else {}, scope.variables)
    active = ActiveStep(scope, agent, scope.next_address, variables)
    if arrival.add_input_fields or arrival.add_output_fields or arrival.add_description:
        active.agent = agent.amended(arrival)
        active.additions = arrival
    if agent.modules or scope.definition.modules:
        active.modules = named((*scope.definition.modules, *agent.modules))
    if retries.GIVEN_UP in scope.variables.layer:
        active.earlier_attempts = retries.EarlierAttempts.before(active)
    follows_up = scope.run.conversation and not (scope.steps or scope.caller) and scope.run.conversation.follows_up
    if follows_up:
        active.keep_tool_writes([("set", name, value) for name, value in follows_up["values"].items()])
    if scope.definition.untrusted or marking.SEEN in scope.variables.layer or scope.caller or follows_up:
        marking.begin(active, arrival)
    return active


async def _guard_input(active: ActiveStep) -> None:
    from flock.engine.run import guarding

    run = active.scope.run
    if active.scope.is_at_start or run.forked_in or (run.replay and run.replay.forked):
        await guarding.check_input(active)


async def _work(agent: AnyAgent, active: ActiveStep) -> dict[str, Any] | HandOffRequest:
    active.inputs = _gather(active)
    inputs = _validate_inputs(active)
    run = active.scope.run
    if (signature := active.agent.input_signature).has_factories:
        if run.replay and (first := run.replay.find_inputs(active.address, signature, inputs)) is not None:
            inputs = first
            active.inputs = as_dict(first)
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
    if run.cache:
        returned = await _evaluate_with_cache(agent, inputs, active)
    else:
        returned = await invoke_method(agent, "evaluate", inputs)
    if active.calls:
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
    agent = active.agent
    starting = agent.starting_inputs
    values = {}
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
    from flock.engine.run.reuse import reuse_pure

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


async def _route(
    agent: AnyAgent, active: ActiveStep, arrival: HandOffRequest, result: dict[str, Any] | HandOffRequest
) -> HandOffRequest:
    if arrival.add_values:
        active.variables.forget_unless_written(arrival.add_values)
    if isinstance(result, HandOffRequest):
        return result
    if active.may_meet_marks or active.marks:
        marking.mark_outputs(active, result)
    active.outputs = result
    active.variables.overwrite(result)
    if (router := agent.handoff_router) is None:
        return _NO_ROUTER
    try:
        decision = await invoke_method(router, "route", agent, result, FlockContext(active, ROUTER))
    except FlockError:
        raise
    except Exception as error:
        raise RoutingError(f"The router of {agent.name!r} raised {described(error)}") from error
    return decision if type(decision) is HandOffRequest else checked(decision, router)


def _unless_stray(agent: AnyAgent, stop: BaseException) -> BaseException:
    """A cancellation of something that the step's code has awaited is an error, and must not pass for the run's."""
    if not isinstance(stop, asyncio.CancelledError) or (task := asyncio.current_task()) is None or task.cancelling():
        return stop
    error = AgentError(f"Agent {agent.name!r} awaited something that was cancelled.")
    error.__cause__ = stop
    return error


async def _recover(agent: AnyAgent, active: ActiveStep, stop: BaseException) -> tuple[HandOffRequest, str]:
    """The work has failed. Gives the router's way on and what it has handled, or raises."""
    if not isinstance(error := _unless_stray(agent, stop), Exception):
        raise error
    active.raise_pause()
    if stops_the_run(error):
        raise error
    scope = active.scope
    if scope.run.replay and (scope.caller or agent.handoff_router):
        scope.run.replay.require_caught_up(active.maker(), error)
    await active.give_up(error)
    active.to_cache = ()
    active.variables = State({}, scope.variables)  # The failed work's writes are dropped, but not its tools'.
    active.variables.write(*active.tool_writes)
    active.marked_until = 0
    try:
        for hook, context in _hooks(active, "on_error"):
            await invoke(hook, agent, active.inputs, context, error)
        if (router := agent.handoff_router) is None:
            raise error
        decision = await invoke(router.route_error, agent, error, FlockContext(active, ROUTER))
        return checked(decision, router), described(error)
    except FlockError:
        raise
    except Exception as raised:
        raise AgentError(f"Agent {agent.name!r} raised {described(raised)}") from raised


async def _settle(active: ActiveStep, hand_off: HandOffRequest, handled: str | None) -> HandOffRequest:
    """All that follows from the router's decision. The run's verdict and its output guards have the last word."""
    scope = active.scope
    run = scope.run
    if hand_off.result_updates or hand_off.override_context or hand_off.output_to_input_merge_strategy == "add":
        store(hand_off, FlockContext(active))
    if run.replay:
        retries.list_recorded_acts(active)
    if handled or hand_off.retry or active.earlier_attempts:
        retries.hand_on(active, hand_off, has_failed=bool(handled))
    if run.conversation and not scope.caller:
        hand_off = to_active_agent(active, hand_off)
    if active.notes_by_kind or active.children or SHORTFALLS in scope.variables.layer:
        hand_off = judged(active, hand_off, has_failed=bool(handled))
    if scope.guards and hand_off.outcome != "next":
        from flock.engine.run import guarding

        await guarding.check_output(active)
    if active.may_meet_marks or active.marks:
        marking.end(active, hand_off)
    if active.calls:
        active.raise_pause()
    if run.cache:
        await active.keep_replies()
        if gives_up(active, hand_off):  # A new run must get the chance to do better.
            await run.cache.drop([*cached_in(turned_down([*scope.steps, active.finish(hand_off, None)]))])
    if active.failures:  # A recording must meet them again.
        active.record_failures()
    if run.forked_in and not scope.caller:
        run.forked_in = ()
    return hand_off


async def _abandon(active: ActiveStep, stop: BaseException) -> None:
    """The step has paused, or has failed with nobody to handle that."""
    scope = active.scope
    has_paused = isinstance(stop, Paused) or (isinstance(stop, BaseExceptionGroup) and stop.subgroup(Paused))
    if active.marks and isinstance(stop, FlockError):
        stop.untrusted = joined(stop.untrusted, active.marks)
    await (active.keep_replies() if has_paused else active.give_up(stop))
    if scope.caller:  # Also on a pause, since another of its calls may yet fail.
        scope.caller.adopt(active.effects, active.children)
    if has_paused:
        if scope.run.replay:
            scope.run.replay.require_not_refused()
        active.raise_pause()
    if isinstance(stop, GuardError) and scope.run.cache:  # What was refused may have come from any step.
        await scope.run.cache.drop([*cached_in([*scope.steps, active.finish(_NO_ROUTER, None)])])
