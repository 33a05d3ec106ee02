from flock import Flock
from flock.agents import HumanAgent
from flock.routers import DefaultRouter

Flock(name=3)  # mistake
HumanAgent(name=3)  # mistake
DefaultRouter(config=3)  # mistake
