"""A model made of models, which learns from its own traffic when a cheaper one will do."""

from typing import TYPE_CHECKING

from flock.common.lazy import on_demand

if TYPE_CHECKING:
    from flock.models.cascade.model import Cascade, Learned
    from flock.models.cascade.report import Difference, Savings, TaskSavings

__all__ = ["Cascade", "Difference", "Learned", "Savings", "TaskSavings"]
if not TYPE_CHECKING:  # A journal reads a cascade's log, and needs none of the rest.
    __getattr__, __dir__ = on_demand(__name__, model="Cascade Learned", report="Difference Savings TaskSavings")
