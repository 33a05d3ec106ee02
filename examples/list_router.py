"""Builds a list one item a round; each round sees the items so far."""

from flock import Flock, FlockAgent
from flock.routers import IterativeListGeneratorRouter

planner = FlockAgent(
    name="planner",
    description="Give the title of the book's next chapter. It must differ from the earlier ones.",
    input="book: str, previous_items: list[str] | the earlier chapters",
    output="title: str",
    router=IterativeListGeneratorRouter(target_list_field="chapters", item_output_field="title", max_iterations=3),
)
flock = Flock(agents=[planner])

if __name__ == "__main__":
    print(*flock.run("planner", {"book": "A beginner's guide to baking bread"}).chapters, sep="\n")
