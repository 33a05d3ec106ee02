"""Search by words and by meaning, with no server and no key: in documents, among tools, and in memories."""

from flock.search.knowledge import Knowledge
from flock.search.memory import Fact, Facts, Memory
from flock.search.passages import Passage
from flock.search.tools import ToolSearch

__all__ = ["Fact", "Facts", "Knowledge", "Memory", "Passage", "ToolSearch"]
