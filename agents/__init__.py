"""Ready-made agents."""

from flock.agents.handoff import HandoffAgent
from flock.agents.human import HumanAgent
from flock.agents.map import MapAgent
from flock.agents.parallel import ParallelAgent
from flock.agents.text import TextAgent

__all__ = ["HandoffAgent", "HumanAgent", "MapAgent", "ParallelAgent", "TextAgent"]
