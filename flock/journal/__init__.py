"""The record of runs: one database that serves resume, fork, the step cache and replay."""

from flock.journal.journal import Journal, RunSummary
from flock.journal.storage import Database, is_url
from flock.journal.storage.forgetting import Removed
from flock.journal.storage.turns import SessionSummary

__all__ = ["Database", "Journal", "Removed", "RunSummary", "SessionSummary", "is_url"]
