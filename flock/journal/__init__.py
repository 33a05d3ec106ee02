"""The record of runs: one database that serves resume, fork, the step cache and replay."""

from flock.journal.format.rows import require_name
from flock.journal.journal import Journal, RunSummary
from flock.journal.storage import Database, is_url

__all__ = ["Database", "Journal", "RunSummary", "is_url", "require_name"]
