"""flock-core's config classes."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, create_model, field_validator

from flock.compat.options import evaluator_settings, older_options
from flock.compat.registry import flock_component


class _ComponentConfig(BaseModel):
    enabled: bool = True

    @field_validator("enabled")
    @classmethod
    def _stays_on(cls, enabled: bool) -> bool:
        if not enabled:
            raise ValueError("a module or router cannot be switched off; leave it off the agent")
        return enabled


class FlockModuleConfig(_ComponentConfig):
    """The base of the settings of a module of your own."""

    @classmethod
    def with_fields(cls, **fields: Any) -> type[Self]:
        """A subclass with these fields, each given as `(type, default)`."""
        return create_model(cls.__name__, __base__=cls, **fields)


class FlockRouterConfig(_ComponentConfig):
    """The base of the settings of a router of your own."""


class DeclarativeEvaluatorConfig(BaseModel):
    """The settings of a `DeclarativeEvaluator`."""

    model_config = ConfigDict(extra="allow")

    temperature: float | None = None
    max_tokens: int | None = None

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        older_options("DeclarativeEvaluatorConfig", self.model_extra or {})


def _declarative_evaluator(name: str, config: DeclarativeEvaluatorConfig) -> Any:
    return import_module("flock.evaluators").DeclarativeEvaluator(**evaluator_settings({"config": config}))


flock_component(_declarative_evaluator, config_class=DeclarativeEvaluatorConfig)
