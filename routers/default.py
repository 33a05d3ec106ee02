"""Hands off to a fixed agent, or to the one that a function names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import field_validator

from flock.common.threads import invoke
from flock.errors import RoutingError
from flock.extend import AnyAgent, Declaration, Definition, FlockContext, FlockRouter, Route
from flock.handoff import HandOffRequest
from flock.routers.base import ConfiguredRouter, RouterConfig, Target, hand_to, route_to

if TYPE_CHECKING:
    from flock.routers.keywords import DefaultKeywords


_FIXED = Target | HandOffRequest | None


class DefaultRouterConfig(RouterConfig):
    """The settings of a `DefaultRouter`."""

    hand_off: Any = None
    """A name, an agent, a router, a request, or a function `(context, result)` that returns one. None abstains."""
    targets: list[Target] | None = None
    """The agents that a function may name, for the check and the diagram."""

    @field_validator("hand_off")
    @classmethod
    def _is_usable(cls, hand_off: Any) -> Any:
        if not (isinstance(hand_off, _FIXED) or callable(hand_off)):
            raise ValueError("expected a name, an agent, a HandOffRequest or a function")
        return hand_off


class DefaultRouter(ConfiguredRouter[DefaultRouterConfig]):
    """Hands off to a fixed agent, or to the one that a function names.

    Use it for a fixed order, or when a line of Python can make the choice.
    Its settings are the fields of `DefaultRouterConfig`.
    """

    if TYPE_CHECKING:

        def __init__(self, config: DefaultRouterConfig | None = None, **settings: Unpack[DefaultKeywords]) -> None: ...

    async def route(self, current_agent: AnyAgent, result: dict[str, Any], context: FlockContext) -> HandOffRequest:
        if type(target := self.config.hand_off) is str:
            return HandOffRequest(target)
        if not isinstance(target, _FIXED):
            target = await invoke(target, context, result)
            if not isinstance(target, _FIXED):
                raise RoutingError(f"The hand_off function of {current_agent.name!r} returned {target!r}.")
        if isinstance(target, HandOffRequest):
            return target
        return await hand_to(target, "abstain", (current_agent, result, context))

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        target = self.config.hand_off
        if not isinstance(target, _FIXED):
            return self._declare_function(target)
        if isinstance(target, FlockRouter):
            return Declaration(routes=[route_to(target, "abstain")])
        request = target if isinstance(target, HandOffRequest) else HandOffRequest(target)
        returns = dict.fromkeys(request.result_updates or (), Any)
        writes = returns | dict.fromkeys(request.override_context or (), Any)
        if request.output_to_input_merge_strategy == "add":
            writes[f"{agent.name}_result"] = Any
        route = Route(
            request.next_agent,
            request.outcome,
            writes=writes,
            returns=returns,
            lends=dict.fromkeys(request.add_values or (), Any),
            add_input_fields=request.add_input_fields,
            add_output_fields=request.add_output_fields,
        )
        return Declaration(routes=[route])

    def _declare_function(self, function: Callable[..., Any]) -> Declaration:
        targets = self.config.targets
        routes = [route_to(target, "abstain") for target in (*(targets or ()), None)]
        return replace(Declaration.of_code(function), routes=routes, routes_known=targets is not None)
