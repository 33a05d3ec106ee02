"""Plans searches, makes them side by side, and writes a report, which a critic may send back once. It is streamed.

python examples/research.py "Why do geese fly in a V?"
"""

import sys

from flock import Flock, FlockAgent, agent, events
from flock.agents import MapAgent, TextAgent
from flock.routers import ConditionalRouter

NOTES = [
    "A bird in a V flies in the upwash of the wingtip ahead, which saves effort.",
    "Birds in a formation time their wingbeats to that of the bird ahead.",
    "Geese take turns at the front, where there is no help from others.",
]


def search(query: str) -> list[str]:
    """Find notes on a subject."""  # Put a search of the web or of your own documents here.
    return [note for note in NOTES if set(note.lower().split()) & set(query.lower().split())]


plan = FlockAgent(
    "plan", description="Plan three searches.", input="question", output="queries: list[str]", router="search"
)
reader = TextAgent(
    "read", description="Search, and say briefly what you found.", input="query", output="finding", tools=[search]
)
searches = MapAgent("search", agent=reader, over="queries", into="findings", max_items=10, router="write")
write = TextAgent(
    "write",
    description="Answer the question in a short report, from the findings. Mend whatever a critique asks for.",
    input="question, findings, critique: str | None",
    output="report",
    router="critic",
)
critic = FlockAgent(
    "critic",
    description="Accept the report if the findings support all of it. Otherwise say what to mend.",
    input="report, findings",
    output="critique: str, accepted: bool",
    router=ConditionalRouter(
        condition_context_key="accepted",
        expected_bool=True,
        success_agent="publish",
        retry_on_failure=True,
        retry_agent="write",
    ),
)


@agent(output="report")
def publish(report: str) -> str:
    return report


flock = Flock("research", agents=[plan, searches, write, critic, publish])


def research(question: str) -> str:
    for event in flock.stream(input={"question": question}):
        match event:
            case events.TextDelta(agent="write"):
                print(event.text, end="", flush=True)
            case events.StepStarted() if "/" not in event.address:
                print(f"\n[{event.agent}]", flush=True)
            case events.RunFinished():
                run = event.result.run
    if run.status != "finished":
        print(f"The critic has not accepted it: {run.state['critique']}")
    return run.state["report"]


if __name__ == "__main__":
    research(" ".join(sys.argv[1:]) or "Why do geese fly in a V?")
