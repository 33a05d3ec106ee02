"""Answers a bank's customers. A router picks the team, the team finds the approved answer, and a model words it.

flockctl run examples/triage.py --set text="My card was stolen"
flockctl run examples/triage.py --inputs examples/messages.csv
"""

import re
from pathlib import Path

import yaml

from flock import Flock, FlockAgent, agent
from flock.agents import TextAgent
from flock.evaluators import DeclarativeEvaluator
from flock.modules import AssertionCheckerModule
from flock.routers import FeedbackRetryRouter, LearnedRouter

HANDBOOK = yaml.safe_load(Path(__file__).with_name("handbook.yaml").read_bytes())


def classifier(examples: dict[str, list[str]]) -> LearnedRouter:
    """It learns from the handbook's sentences, and decides in milliseconds with no call to a model."""
    return LearnedRouter(input_field="text", examples=examples, max_error=None)


def sentences(*issues: dict) -> list[str]:
    return [text for issue in issues for text in [*issue["messages"], issue["answer"]]]


# An agent with no outputs makes no call of its own: it only routes.
desk = FlockAgent(
    name="desk",
    input="text: str",
    router=classifier({name: sentences(*issues.values()) for name, issues in HANDBOOK.items()}),
)


def team(name: str) -> FlockAgent:
    issues = HANDBOOK[name]
    sorter = classifier({title: sentences(issue) for title, issue in issues.items()})

    @agent(name=name, output="issue, approved", router="write")
    def look_up(text: str) -> dict[str, str]:
        """Finds the customer's issue in the handbook."""
        title = sorter.predict([text])[0].agent
        return {"issue": title, "approved": issues[title]["answer"]}

    return look_up


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def keeps_to_the_handbook(result: dict, inputs: dict) -> tuple[bool, str]:
    said, wanted = words(result["reply"]), words(inputs["approved"])
    invents_a_number = any(map(str.isdigit, said - wanted - words(inputs["text"])))
    return len(said & wanted) >= len(wanted) * 2 / 3 and not invents_a_number, f"Say: {inputs['approved']}"


# A small model follows a worked example better than rules. Every team shares this prompt, so it is read only once.
example = (
    {"text": "My app froze", "approved": "Please restart the app."},
    {"reply": "Sorry that your app froze. Please restart the app."},
)
write = TextAgent(
    name="write",
    description="Reply to a bank's customer: a few kind words on their case, then the approved answer.",
    input="text: str, approved: str",
    evaluator=DeclarativeEvaluator(examples=[example], max_tokens=80),
    modules=[AssertionCheckerModule([keeps_to_the_handbook])],
    router=FeedbackRetryRouter(max_retries=0, fallback_agent="verbatim"),
)


@agent(output="reply")
def verbatim(approved: str) -> str:
    """Sends the handbook's own words when the model strays from them."""
    return approved


flock = Flock("triage", agents=[desk, *map(team, HANDBOOK), write, verbatim])

if __name__ == "__main__":
    result = flock.run("desk", {"text": "My card was stolen. What should I do?"})
    print(" → ".join(result.run.path))
    print(result.reply)
