"""Where a flow's files come from."""

from flock.folders.sources.listing import Sources, open_source

__all__ = ["Sources", "open_source"]
