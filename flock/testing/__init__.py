"""Offline tests for flocks: a scripted model, recorded runs as regression tests, and the tests for a new model."""

from typing import TYPE_CHECKING, Any

from flock.models.scripted import ScriptedModel, tool_call
from flock.testing.recordings import replay, save_run

if TYPE_CHECKING:
    from flock.testing.model_tests import ModelTests
else:

    def __getattr__(name: str) -> Any:
        if name != "ModelTests":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from flock.testing.model_tests import ModelTests

        return ModelTests


__all__ = ["ModelTests", "ScriptedModel", "replay", "save_run", "tool_call"]
