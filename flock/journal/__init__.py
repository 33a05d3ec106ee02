"""The record of runs: one SQLite file that serves resume, fork, the step cache and replay."""

from flock.journal.journal import Journal

__all__ = ["Journal"]
