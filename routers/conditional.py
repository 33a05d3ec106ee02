"""Branches on a value in the context, with retries."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import NonNegativeInt

from flock.common.threads import invoke
from flock.errors import RoutingError, nearest, shorten
from flock.extend import MISSING, AnyAgent, Condition, Declaration, Definition, Edits, FlockContext
from flock.handoff import FEEDBACK_KEY, HandOffRequest, Outcome
from flock.routers.base import ConfiguredRouter, Counter, Target, hand_to, route_to
from flock.routers.conditions import ConditionConfig, Test, build_test, never_holds, passes
from flock.routers.feedback import feedback_field

if TYPE_CHECKING:
    from flock.routers.keywords import ConditionalKeywords


__all__ = ["ConditionalRouter", "ConditionalRouterConfig"]


class ConditionalRouterConfig(ConditionConfig):
    """The settings of a `ConditionalRouter`."""

    success_agent: Target | None = None
    """Without one, success abstains."""
    failure_agent: Target | None = None
    """Without one, failure abstains, or after retries ends the run as `exhausted`."""
    retry_on_failure: bool = False
    retry_agent: Target | None = None
    """By default, the router's own agent."""
    max_retries: NonNegativeInt = 1
    feedback_context_key: str | None = FEEDBACK_KEY
    """Where the retry agent and the failure agent find out why. None tells them nothing."""
    feedback_on_failure: str | None = None
    """The feedback, unless a callable gives its own. By default it states the condition."""


class ConditionalRouter(ConfiguredRouter[ConditionalRouterConfig]):
    """Branches on whether a value of the run meets a condition, with retries.

    Give it exactly one condition. A missing value, or one of the wrong kind, is an error.
    Its settings are the fields of `ConditionalRouterConfig`.
    """

    _built: tuple[int, Test | None] = (-1, None)

    if TYPE_CHECKING:

        def __init__(
            self, config: ConditionalRouterConfig | None = None, **settings: Unpack[ConditionalKeywords]
        ) -> None: ...

    async def route(self, current_agent: AnyAgent, result: dict[str, Any], context: FlockContext) -> HandOffRequest:
        config = self.config
        holds, message = await self._evaluate(context)
        step = current_agent, result, context
        if holds and not config.retry_on_failure:
            return await hand_to(config.success_agent, "abstain", step)
        why = message or config.feedback_on_failure or f"This must hold, and does not: {self._wants()}."
        key, variables = config.feedback_context_key, context.state
        # An agent that gives its own feedback, as an output, has the last word.
        feedback = {key: why} if key and not result.get(key) else {}
        shown = feedback_field(key) if key and config.retry_on_failure else None
        if config.retry_on_failure:
            again = config.retry_agent or current_agent.name
            retries = Counter(context, self._counter)
            if not holds and getattr(again, "name", again) == current_agent.name:
                context.reject(why)
            if not holds and retries.count < config.max_retries:
                retries.increase()
                details = {"add_input_fields": shown, "override_context": feedback, "reasoning": why}
                return await hand_to(again, "exhausted", step, **details, retry=True)
            retries.reset()
            if key and retries.count and key not in result and not variables.wrote(key):
                variables.discard(key)
        if holds:
            return await hand_to(config.success_agent, "abstain", step)
        told = {"add_input_fields": shown, "add_values": feedback} if config.failure_agent else {}
        otherwise: Outcome = "exhausted" if config.retry_on_failure else "abstain"
        return await hand_to(config.failure_agent, otherwise, step, reasoning=why, **told)

    @property
    def _counter(self) -> str:
        return f"retries.{zlib.crc32(ascii(self._wants()).encode()):x}"

    @property
    def _test(self) -> Test | None:
        if self._built[0] != Edits.count:
            self._built = Edits.count, build_test(self.config)
        return self._built[1]

    async def _evaluate(self, context: FlockContext) -> tuple[bool, str | None]:
        config, test = self.config, self._test
        key = config.condition_context_key
        value = context.get_variable(key, MISSING)
        if test is None and config.condition_callable is None:
            return (value is not MISSING) == config.check_exists, None
        if value is MISSING:
            hint = nearest(key, context.state)
            raise RoutingError(
                f"The router of {context.agent.name!r} reads {key!r}, which is not in the context. {hint}"
            )
        if test is None:
            verdict = await invoke(self._callable(context.definition), value)
            return (bool(verdict[0]), verdict[1]) if isinstance(verdict, tuple) else (bool(verdict), None)
        try:
            return passes(test, config, value), None
        except (TypeError, ValueError):
            found = f"{shorten(repr(value), 80)} ({type(value).__name__})"
            raise RoutingError(
                f"The router of {context.agent.name!r} cannot tell if {self._wants()}: it is {found}."
            ) from None

    def _callable(self, definition: Definition) -> Callable[[Any], Any]:
        given = self.config.condition_callable
        if callable(given):
            return given
        if given not in definition.callables:
            raise RoutingError(f"{given!r} is not in Flock(callables=). {nearest(str(given), definition.callables)}")
        return definition.callables[str(given)]

    def _wants(self) -> str:
        config = self.config
        if self._test:
            return f"{config.condition_context_key} {self._test.wants}"
        if function := config.condition_callable:
            name = function if isinstance(function, str) else getattr(function, "__name__", "condition")
            return f"{name}({config.condition_context_key})"
        return f"{config.condition_context_key} {'exists' if config.check_exists else 'is absent'}"

    def starting_inputs(self) -> Mapping[str, Any]:
        key = self.config.feedback_context_key
        return {key: None} if key and self.config.retry_on_failure else {}

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        config, key = self.config, self.config.feedback_context_key
        asks_existence = self._test is None and config.condition_callable is None
        there, not_there = {"if_present": config.condition_context_key}, {"if_absent": config.condition_context_key}
        holding, failing = (
            ((there, not_there) if config.check_exists else (not_there, there)) if asks_existence else ({}, {})
        )
        feedback = {key: str} if key and key not in agent.output_signature.fields else {}
        clears = tuple(feedback) if config.retry_on_failure else ()
        otherwise: Any = "exhausted" if config.retry_on_failure else "abstain"
        routes = [
            route_to(config.success_agent, "abstain", label=self._wants(), clears=clears, **holding),
            route_to(config.failure_agent, otherwise, label="otherwise", lends=feedback, clears=clears, **failing),
        ]
        if config.retry_on_failure and config.max_retries:
            retry = config.retry_agent or agent.name
            routes.append(
                route_to(
                    retry,
                    "exhausted",
                    label="retry",
                    writes=feedback,
                    max_times=config.max_retries,
                    counter=self._counter,
                    **failing,
                )
            )
        condition = Condition(config.condition_context_key, not asks_existence, partial(never_holds, config))
        declared = Declaration(routes=routes, conditions=[condition])
        if config.condition_callable:
            try:
                self._callable(definition)
            except RoutingError as error:
                declared.faults.append(str(error))
        return declared
