"""A model reads the question and the experts' descriptions, and picks one."""

from flock import Flock, FlockAgent
from flock.routers import LLMRouter


def expert(name: str, subject: str) -> FlockAgent:
    return FlockAgent(name, description=f"{subject}\n\nAnswer in one sentence.", input="question", output="answer")


desk = FlockAgent("desk", input="question", router=LLMRouter(allow_finish=False))
flock = Flock(agents=[desk, expert("cook", "Food and cooking."), expert("gardener", "Plants and gardens.")])

if __name__ == "__main__":
    result = flock.run("desk", {"question": "How long should I boil an egg?"})
    decision = result.run.steps[0].hand_off
    print(f"{decision.next_agent} ({decision.confidence:.0%} sure): {result.get('answer')}")
