"""Ready-made agents."""

from flock.agents.group_chat import GroupChat
from flock.agents.handoff import HandoffAgent
from flock.agents.human import HumanAgent
from flock.agents.map import MapAgent
from flock.agents.parallel import ParallelAgent
from flock.agents.race import RaceAgent
from flock.agents.text import TextAgent
from flock.agents.vote import VoteAgent

__all__ = [
    "GroupChat",
    "HandoffAgent",
    "HumanAgent",
    "MapAgent",
    "ParallelAgent",
    "RaceAgent",
    "TextAgent",
    "VoteAgent",
]
