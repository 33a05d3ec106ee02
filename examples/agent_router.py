"""An agent makes the routing decision. This one is plain Python; leave `agent=` out and a model decides."""

from flock import Flock, FlockAgent, FlockContext, agent
from flock.routers import AgentRouter


@agent(output="next_agent: str, confidence: float, reasoning: str")
def least_busy(candidates: dict[str, str], context: FlockContext) -> dict:
    queues = context.deps
    name = min(candidates, key=queues.get)
    return {"next_agent": name, "confidence": 1.0, "reasoning": f"It has {queues[name]} tickets waiting."}


def team(name: str) -> FlockAgent:
    return FlockAgent(name, description="Thank the customer in one sentence.", input="ticket", output="reply")


desk = FlockAgent("desk", input="ticket", router=AgentRouter(agent=least_busy, allow_finish=False))
flock = Flock(agents=[desk, team("north"), team("south")], deps={"north": 12, "south": 3})

if __name__ == "__main__":
    result = flock.run("desk", {"ticket": "The app is lovely."})
    print(result.run.path, result.run.steps[0].hand_off.reasoning, result.reply, sep="\n")
