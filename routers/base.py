"""What the built-in routers share: a validated config, and counters that belong to the run."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Generic, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from flock.errors import WiringError, explain, nearest
from flock.extend import AnyAgent, Edits, FlockAgent, FlockContext, FlockRouter, Route, RouterChain
from flock.handoff import HandOffRequest, Outcome, name_of

AgentRef = str | FlockAgent


class RouterConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, validate_assignment=True, defer_build=True)

    def __init__(self, **fields: Any) -> None:
        title = type(self).__name__.removesuffix("Config")
        known = type(self).model_fields
        for name in fields.keys() - known.keys():
            raise WiringError(f"{title} has no setting {name!r}. {nearest(name, known)}")
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise WiringError(f"{title}: {explain(error).removeprefix('Value error, ')}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        Edits.count += 1


Config = TypeVar("Config", bound=RouterConfig)


class ConfiguredRouter(FlockRouter, Generic[Config]):
    """Takes `config=`, or the same fields as keywords, or both."""

    _config_type: type[Config]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in vars(cls).get("__orig_bases__", ()):
            cls._config_type = next(iter(get_args(base)), getattr(cls, "_config_type", None))  # type: ignore[assignment]

    def __init__(self, config: Config | None = None, **fields: Any) -> None:
        if config is not None and not isinstance(config, self._config_type):
            expected = self._config_type.__name__
            raise WiringError(f"{type(self).__name__} takes a {expected} or its fields as keywords, not {config!r}.")
        given = {name: getattr(config, name) for name in config.model_fields_set} if config else {}
        self.config = config if config and not fields else self._config_type(**given | fields)

    def __setattr__(self, name: str, value: Any) -> None:
        """A setting that is assigned to the router is its config's, which other routers may share."""
        if name in self._config_type.model_fields and "config" in vars(self) and not hasattr(type(self), name):
            given = {field: getattr(self.config, field) for field in self.config.model_fields_set}
            self.config = self._config_type(**given | {name: value})
            Edits.count += 1
        super().__setattr__(name, value)

    def successors(self) -> Iterable[AnyAgent]:
        values = [item for _, value in self.config for item in (value if isinstance(value, list) else [value])]
        return [value for value in values if isinstance(value, FlockAgent)]

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self.config if name in self.config.model_fields_set)
        return f"{type(self).__name__}({', '.join(given)})"


def links(router: FlockRouter | None) -> list[FlockRouter]:
    """The routers that `|` has joined, in order."""
    if isinstance(router, RouterChain):
        return links(router.first) + links(router.second)
    return [router] if router else []


def route_to(target: AgentRef | None, otherwise: Outcome, **details: Any) -> Route:
    return Route(name_of(target), **details) if target else Route(outcome=otherwise, **details)


def unsure(fallback: AgentRef | None, confidence: float | None, why: str) -> HandOffRequest:
    """To the fallback agent. Without one, the run ends as `unsure`."""
    return HandOffRequest(fallback, confidence=confidence, reasoning=why, outcome=None if fallback else "unsure")


class Counter:
    """How often a router has sent its agent round again, in this scope of this run."""

    def __init__(self, context: FlockContext, purpose: str) -> None:
        self._variables = context.state
        self._name = f"flock.{purpose}.{context.agent.name}"
        self.count: int = self._variables.own(self._name, 0)

    def increase(self) -> None:
        self._variables[self._name] = self.count + 1

    def reset(self) -> None:
        self._variables.discard(self._name)
