"""The record of runs: one database that serves resume, fork, the step cache and replay."""

from flock.journal.format.rows import require_name
from flock.journal.journal import Journal, RunSummary
from flock.journal.storage import Database, is_url
from flock.journal.storage.forgetting import Removed

__all__ = ["Database", "Journal", "Removed", "RunSummary", "is_url", "require_name"]
