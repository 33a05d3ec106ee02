from flock import Flock, FlockAgent
from flock.agents import HumanAgent
from flock.routers import DefaultRouter

draft = FlockAgent("draft", input="topic", output="text", router=DefaultRouter(hand_off="review"))
review = HumanAgent("review", input="text", output="approved: bool")
path: list[str] = Flock(name="desk", agents=[draft, review]).run("draft", {"topic": "bees"}).run.path
