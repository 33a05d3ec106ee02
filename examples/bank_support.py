"""A bank's support agent, with typed dependencies, instructions that read them, and a typed answer."""

from dataclasses import dataclass

from flock import Flock, FlockAgent, FlockContext


@dataclass
class Customer:
    name: str
    balance: float


def balance(context: FlockContext[Customer]) -> float:
    """The customer's balance."""
    return context.deps.balance


def about(context: FlockContext[Customer]) -> str:
    return f"Advise {context.deps.name}, and judge the risk from 0 to 10."


support = FlockAgent(
    "support", instructions=about, input="query", output="advice, block: bool, risk: int", tools=[balance]
)

if __name__ == "__main__":
    print(Flock(agents=[support]).run(input={"query": "What is my balance?"}, deps=Customer("Ada", 123.45)))
