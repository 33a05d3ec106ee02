"""A fixed chain: one agent lists points, and the next turns them into a paragraph."""

from flock import Flock, FlockAgent
from flock.routers import DefaultRouter

outline = FlockAgent(
    name="outline",
    description="List three short facts about the topic.",
    input="topic: str",
    output="facts: tuple[str, str, str]",
    router=DefaultRouter(hand_off="write"),
)
write = FlockAgent(
    name="write",
    description="Join the facts into one short paragraph.",
    input="topic: str, facts: list[str]",
    output="paragraph: str",
)
flock = Flock(agents=[outline, write])

if __name__ == "__main__":
    print(flock.run("outline", {"topic": "honey bees"}).paragraph)
