"""An assertion checks the result, and the agent tries again with the feedback."""

from flock import Flock, FlockAgent
from flock.modules import AssertionCheckerModule
from flock.routers import FeedbackRetryRouter


def is_short(result: dict) -> tuple[bool, str]:
    words = len(result["slogan"].split())
    return words <= 6, f"That has {words} words. Use at most 6."


writer = FlockAgent(
    name="writer",
    description="Write a slogan for the product.",
    input="product: str",
    output="slogan: str",
    modules=[AssertionCheckerModule([is_short])],
    router=FeedbackRetryRouter(max_retries=2),
)
flock = Flock(agents=[writer])

if __name__ == "__main__":
    run = flock.run("writer", {"product": "a folding bicycle"}).run
    for step in run.steps:
        print(step.outputs["slogan"], "→", step.hand_off.reasoning or "accepted")
    print(run.status)
