"""The flock that the viewer's tests look at. Each test starts it at another agent."""

import asyncio
from pathlib import Path

from flock import Flock, FlockAgent, Limits, agent
from flock.agents import HumanAgent, MapAgent
from flock.conversation import Agent, Flow
from flock.messages import Usage
from flock.routers import ConditionalRouter, DefaultRouter
from flock.testing import ScriptedModel


def script(request):
    asked = request.messages[-1]["content"]
    return {"text": asked.removeprefix("topic: ")} if request.schema else f"About {asked}"


@agent(output="words")
async def split(text: str, times: int = 1) -> list[str]:
    return text.split() * times


@agent(output="opened")
async def gate(path: str) -> bool:
    while not Path(path).exists():
        await asyncio.sleep(0.02)
    return True


@agent(output="contents")
async def read(path: str) -> str:
    return Path(path).read_text()


@agent(output="n")
async def count(n: int) -> int:
    return n - 1


class Debate(Flow):
    pro, con = Agent("pro", prompt="{{ topic }}", reply_as="case"), Agent("con", prompt="{{ case }}")

    def _flow(self, sample, api_key, dry_run=False):
        for speaker in (self.pro, self.con):
            said = speaker(task_data=self.state, message_history=self.message_history)["response_message"]
            self._update_state(self.message_history, **said.metadata)


def writer(name, then=None):
    return FlockAgent(name, input="topic", output="text", router=DefaultRouter(hand_off=then) if then else None)


each = MapAgent("each", agent=writer("echo"), over="words", item="topic")
split.handoff_router = DefaultRouter(hand_off=each)
count.handoff_router = ConditionalRouter(condition_context_key="n", expected_number=0, failure_agent="count")
review = HumanAgent("review", description="Publish?", input="text", output="ok: bool, stars: int, note: str = ''")
flock = Flock(
    "desk",
    model=ScriptedModel(script, usage=Usage(1, 10, 5, 0.25)),
    limits=Limits(max_steps=None),
    agents=[
        writer("write", split),
        writer("draft", review),
        writer("slow", gate),
        writer("brittle", read),
        writer("chat"),
        FlockAgent("sums", input="topic", output="total: int"),
        count,
        Debate().as_agent("debate", input="topic"),
    ],
)
