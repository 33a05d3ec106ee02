"""Branches on a typed output: unhappy reviews get an apology, and the rest are thanked."""

from flock import Flock, FlockAgent, agent
from flock.routers import ConditionalRouter

read = FlockAgent(
    name="read",
    description="Say whether the review is positive or negative.",
    input="review: str",
    output="mood: Literal['positive', 'negative']",
    router=ConditionalRouter(
        condition_context_key="mood", expected_string="negative", success_agent="apologise", failure_agent="thank"
    ),
)
apologise = FlockAgent(
    name="apologise", description="You run the restaurant. Apologise in one sentence.", input="review", output="reply"
)


@agent(output="reply")
def thank() -> str:
    return "Thank you, and see you soon."


flock = Flock(agents=[read, apologise, thank])

if __name__ == "__main__":
    result = flock.run("read", {"review": "The soup was cold and we waited an hour."})
    print(result.run.path, result.reply, sep="\n")
