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
from flock.routers.base import ConfiguredRouter, Counter, Target, hand_to, missing_value, route_to
from flock.routers.conditions import ConditionConfig, Test, build_test, never_holds, passes
from flock.routers.feedback import feedback_field

if TYPE_CHECKING:
    from flock.routers.keywords import ConditionalKeywords


class ConditionalRouterConfig(ConditionConfig):
    """The settings of a `ConditionalRouter`, for its `config=`. They are described there."""

    success_agent: Target | None = None
    failure_agent: Target | None = None
    retry_on_failure: bool = False
    retry_agent: Target | None = None
    max_retries: NonNegativeInt = 1
    feedback_context_key: str | None = FEEDBACK_KEY
    feedback_on_failure: str | None = None


class ConditionalRouter(ConfiguredRouter[ConditionalRouterConfig]):
    """Branches on whether a value of the run meets a condition, with retries. Give it exactly one condition.

    Args:
        config: The settings below as one object, in place of keywords.
        condition_context_key: The name of the value.
        expected_string: A condition on text, which is compared as `string_mode` and `ignore_case` say.
        expected_number: A condition on a number, which is compared as `number_mode` says.
        min_length, max_length: A condition on the number of characters.
        min_items, max_items: A condition on the number of items.
        expected_type_name: A condition on the name of the value's class.
        expected_bool: A condition on a truth value.
        check_exists: A condition that the value is there, or with False, that it is not.
        condition_callable: A condition as a function of the value, or its name in `Flock(callables=)`. It returns a
            bool or `(bool, message)`.
        success_agent: Comes next if the condition holds. Without one, the router abstains.
        failure_agent: Comes next if it does not. Without one, the router abstains, or after retries ends the run as
            `exhausted`.
        retry_on_failure: Whether to try again first, up to `max_retries` times.
        retry_agent: Who tries again. By default, the router's own agent.
        feedback_context_key: Where the retry agent and the failure agent find out why. None tells them nothing.
        feedback_on_failure: What they are told, unless a function gives its own message. By default, the condition.

    Raises:
        WiringError: A setting is unknown or cannot work.
        RoutingError: In a run, the value is missing or of the wrong kind.
    """

    _built: tuple[int, Test | None] = (-1, None)

    if TYPE_CHECKING:

        def __init__(
            self, config: ConditionalRouterConfig | None = None, **settings: Unpack[ConditionalKeywords]
        ) -> None: ...

    async def route(self, current_agent: AnyAgent, result: dict[str, Any], context: FlockContext) -> HandOffRequest:
        config = self.config
        if config.condition_callable is None:
            holds = self._holds(context)
            message = None
        else:
            holds, message = await self._ask_function(context)
        step = current_agent, result, context
        if holds:
            if config.retry_on_failure:
                self._end_retries(result, context)
            if type(config.success_agent) is str:
                return HandOffRequest(config.success_agent)
            return await hand_to(config.success_agent, "abstain", step)
        why = message or config.feedback_on_failure or f"This must hold, and does not: {self._wants()}."
        key = config.feedback_context_key
        # An agent that gives its own feedback, as an output, has the last word.
        feedback = {key: why} if key and not result.get(key) else {}
        shown = feedback_field(key) if key and config.retry_on_failure else None
        if config.retry_on_failure:
            again = config.retry_agent or current_agent.name
            retries = Counter(context, self._counter)
            if getattr(again, "name", again) == current_agent.name:
                context.reject(why)
            if retries.count < config.max_retries:
                retries.increase()
                return await hand_to(
                    again,
                    "exhausted",
                    step,
                    add_input_fields=shown,
                    override_context=feedback,
                    reasoning=why,
                    retry=True,
                )
            self._end_retries(result, context)
        told = {"add_input_fields": shown, "add_values": feedback} if config.failure_agent else {}
        return await hand_to(config.failure_agent, self._failure, step, reasoning=why, **told)

    def _end_retries(self, result: dict[str, Any], context: FlockContext) -> None:
        """Forget the count, and any feedback that this router left."""
        key = self.config.feedback_context_key
        retries = Counter(context, self._counter)
        retries.reset()
        if key and retries.count and key not in result and not context.state.wrote(key):
            context.state.discard(key)

    @property
    def _failure(self) -> Outcome:
        """The outcome of a failure that no `failure_agent` takes."""
        return "exhausted" if self.config.retry_on_failure else "abstain"

    @property
    def _counter(self) -> str:
        return f"retries.{zlib.crc32(ascii(self._wants()).encode()):x}"

    @property
    def _test(self) -> Test | None:
        if self._built[0] != Edits.count:
            self._built = Edits.count, build_test(self.config)
        return self._built[1]

    def _holds(self, context: FlockContext) -> bool:
        config = self.config
        value = context.get_variable(config.condition_context_key, MISSING)
        if (test := self._test) is None:
            return (value is not MISSING) == config.check_exists
        if value is MISSING:
            raise missing_value(config.condition_context_key, context)
        try:
            return passes(test, config, value)
        except (TypeError, ValueError):
            found = f"{shorten(repr(value), 80)} ({type(value).__name__})"
            raise RoutingError(
                f"The router of {context.agent.name!r} cannot tell if {self._wants()}: it is {found}."
            ) from None

    async def _ask_function(self, context: FlockContext) -> tuple[bool, str | None]:
        """Its verdict, and any message with that."""
        key = self.config.condition_context_key
        if (value := context.get_variable(key, MISSING)) is MISSING:
            raise missing_value(key, context)
        verdict = await invoke(self._callable(context.definition), value)
        return (bool(verdict[0]), verdict[1]) if isinstance(verdict, tuple) else (bool(verdict), None)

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
        config = self.config
        key = config.feedback_context_key
        asks_existence = self._test is None and config.condition_callable is None
        holding = failing = {}
        if asks_existence:
            holding = {"if_present" if config.check_exists else "if_absent": config.condition_context_key}
            failing = {"if_absent" if config.check_exists else "if_present": config.condition_context_key}
        feedback = {key: str} if key and key not in agent.output_signature.fields else {}
        clears = tuple(feedback) if config.retry_on_failure else ()
        routes = [
            route_to(config.success_agent, "abstain", label=self._wants(), clears=clears, **holding),
            route_to(config.failure_agent, self._failure, label="otherwise", lends=feedback, clears=clears, **failing),
        ]
        if config.retry_on_failure and config.max_retries:
            routes.append(
                route_to(
                    config.retry_agent or agent.name,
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
