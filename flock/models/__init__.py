"""Models: the direct clients, LiteLLM and the embedded model behind one class."""

from typing import TYPE_CHECKING

from flock.common.lazy import on_demand
from flock.models.adapting.reasoning import Effort
from flock.models.catalog.table import Sight, sight_of
from flock.models.default import resolve_model
from flock.models.model import Model, as_model
from flock.models.routes import is_http_url

if TYPE_CHECKING:
    from flock.models.cascade import Cascade, Learned

__all__ = ["Cascade", "Effort", "Learned", "Model", "Sight", "as_model", "is_http_url", "resolve_model", "sight_of"]
if not TYPE_CHECKING:  # Type checkers go on refusing a misspelt name.
    __getattr__, __dir__ = on_demand(__name__, cascade="Cascade Learned")
