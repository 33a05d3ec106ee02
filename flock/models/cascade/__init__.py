"""A model made of models, which learns from its own traffic when a cheaper one will do."""

from flock.models.cascade.model import Cascade, Learned
from flock.models.cascade.report import Difference, Savings, TaskSavings

__all__ = ["Cascade", "Difference", "Learned", "Savings", "TaskSavings"]
