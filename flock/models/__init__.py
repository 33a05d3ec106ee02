"""Models: the direct clients, LiteLLM and the embedded model behind one class."""

from flock.models.cascade import Cascade, Learned
from flock.models.default import resolve_model
from flock.models.model import Model, as_model
from flock.models.reasoning import Effort
from flock.models.routes import is_http_url
from flock.models.table import Sight, sight_of

__all__ = ["Cascade", "Effort", "Learned", "Model", "Sight", "as_model", "is_http_url", "resolve_model", "sight_of"]
