"""The base of all routers, and `a | b`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from flock.common.threads import invoke
from flock.engine.declare.definition import Declaration, Definition, Edits, Route
from flock.engine.run.context import FlockContext
from flock.errors import RoutingError, shorten
from flock.handoff import HandOffRequest, name_of

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent


class FlockRouter:
    """Decides what follows an agent. Subclass it and write `route`, as `def` or `async def`."""

    targets: Sequence[str] | None = None
    """The agents that `route` may name. Set it, and the check and the diagram can follow them."""
    leading_to: ClassVar[Callable[[Any], FlockRouter]]
    """Makes the router that an agent, or its name, stands for."""

    def route(self, current_agent: AnyAgent, result: dict[str, Any], context: FlockContext) -> Any:
        """Return a `HandOffRequest`. `result` is already stored in the context."""
        raise NotImplementedError(f"{type(self).__name__} has no `route` method.")

    if TYPE_CHECKING:

        def route_error(self, agent: AnyAgent, error: Exception, context: FlockContext) -> Any:
            """Return a `HandOffRequest` to go on after the agent failed, or raise. Limits never get here."""

    else:

        async def route_error(self, agent, error, context):
            """Return a `HandOffRequest` to go on after the agent failed, or raise. Limits never get here."""
            raise error

    def starting_inputs(self) -> Mapping[str, Any]:
        """The inputs that this router supplies to its own agent, with their values for the first round."""
        return {}

    def successors(self) -> Iterable[AnyAgent]:
        """The agents that it was given as objects, which join the flock with it."""
        return ()

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        """What the check may assume about this router."""
        routes = [Route(name_of(target)) for target in self.targets or ()]
        if type(self).route_error is not FlockRouter.route_error:
            routes += [replace(route, label="on error", skips_outputs=True) for route in routes]
        declared = Declaration.of_code(self.route, self.route_error)
        return replace(declared, routes=[*routes, Route(outcome="abstain")], routes_known=self.targets is not None)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # What a parent router declared no longer holds for a subclass that decides otherwise.
        if "declare" not in vars(cls) and ("route" in vars(cls) or "route_error" in vars(cls)):
            cls.declare = FlockRouter.declare  # type: ignore[method-assign]

    def __or__(self, other: FlockRouter) -> FlockRouter:
        return RouterChain(self, other) if isinstance(other, FlockRouter) else NotImplemented

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("targets", "config") and name in self.__dict__:
            Edits.count += 1
        super().__setattr__(name, value)


class RouterChain(FlockRouter):
    """`first | second`: asks `second` when `first` abstains or is unsure."""

    def __init__(self, first: FlockRouter, second: FlockRouter) -> None:
        self.first, self.second = first, second

    async def route(self, current_agent: AnyAgent, result: dict[str, Any], context: FlockContext) -> HandOffRequest:
        first = checked(await invoke(self.first.route, current_agent, result, context), self.first)
        if first.outcome not in ("abstain", "unsure"):
            return first
        store(first, context)
        second = checked(await invoke(self.second.route, current_agent, result, context), self.second)
        # Nobody has resolved the doubt, so it must not pass for a finished run.
        return first if first.outcome == "unsure" and second.outcome == "abstain" else second

    async def route_error(self, agent: AnyAgent, error: Exception, context: FlockContext) -> Any:
        try:
            return await invoke(self.first.route_error, agent, error, context)
        except Exception as raised:
            if raised is not error:
                raise
        return await invoke(self.second.route_error, agent, error, context)

    def starting_inputs(self) -> Mapping[str, Any]:
        return {**self.second.starting_inputs(), **self.first.starting_inputs()}

    def successors(self) -> Iterable[AnyAgent]:
        return [*self.first.successors(), *self.second.successors()]

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        first, second = self.first.declare(agent, definition), self.second.declare(agent, definition)
        passed_on = [route for route in first.routes if route.outcome in ("abstain", "unsure")]
        if not passed_on:
            return first
        routes = [route for route in first.routes if route.outcome not in ("abstain", "unsure")]
        # Abstaining and doubting lead to the same routes; listing both would square their counts.
        distinct = {(r.if_present, r.if_absent, *r.writes, *r.clears): r for r in passed_on}.values()
        routes += [_after(earlier, route) for earlier in distinct for route in second.routes]
        # The second router is asked only after the first has seen to these names.
        assured = set.intersection(*({route.if_present, *route.writes} for route in passed_on))
        conditions = first.conditions + [c for c in second.conditions if c.key not in assured]
        shared = {route.counter for route in first.routes} & {route.counter for route in second.routes}
        routes = [replace(route, max_times=None) if route.counter in shared - {""} else route for route in routes]
        return replace(first + second, routes=routes, conditions=conditions)


def _after(earlier: Route, route: Route) -> Route:
    return replace(
        route,
        writes={**earlier.writes, **route.writes},
        returns={**earlier.returns, **route.returns},
        clears=(*(name for name in earlier.clears if name not in route.writes), *route.clears),
        if_present=route.if_present or earlier.if_present,
        if_absent=route.if_absent or earlier.if_absent,
    )


def checked(decision: Any, router: FlockRouter) -> HandOffRequest:
    if not isinstance(decision, HandOffRequest):
        raise RoutingError(f"{type(router).__name__} returned {shorten(repr(decision))}, not a HandOffRequest.")
    return decision


def store(hand_off: HandOffRequest, context: FlockContext) -> None:
    """Write what a hand-off asks for to the step."""
    active = context._active
    outputs = active.outputs = {} if active.outputs is None else active.outputs
    if hand_off.result_updates:
        outputs.update(hand_off.result_updates)
        active.variables.overwrite(dict(hand_off.result_updates))
    if hand_off.output_to_input_merge_strategy == "add":
        active.variables[f"{active.agent.name}_result"] = dict(outputs)
    if hand_off.override_context:
        active.variables.update(hand_off.override_context)
