"""Offline tests for flocks: a scripted model, recorded runs as regression tests, and the tests for a new model."""

from typing import TYPE_CHECKING

from flock.common.lazy import on_demand
from flock.models.scripted import ScriptedModel, tool_call

if TYPE_CHECKING:
    from flock.testing.model_tests import ModelTests
    from flock.testing.overriding import override
    from flock.testing.recordings import replay, save_run

__all__ = ["ModelTests", "ScriptedModel", "override", "replay", "save_run", "tool_call"]
if not TYPE_CHECKING:
    __getattr__, __dir__ = on_demand(
        __name__, model_tests="ModelTests", overriding="override", recordings="replay save_run"
    )
