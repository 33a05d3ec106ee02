"""The flock that the viewer's tests look at. Each test starts it at another agent."""

import asyncio
import re
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from flock import Flock, FlockAgent, Image, Limits, agent
from flock.agents import HumanAgent, MapAgent
from flock.conversation import Agent, Flow
from flock.messages import Usage
from flock.routers import ConditionalRouter, DefaultRouter, LLMRouter
from flock.testing import ScriptedModel


def script(request):
    asked = request.messages[-1]["content"]
    if "no line" in asked:
        raise ConnectionError("The line is down.")
    if request.schema and "next_agent" in request.schema.json["properties"]:
        return {"next_agent": "chat", "confidence": int(re.findall(r"(\d+)%", asked)[0]) / 100, "reasoning": "Because."}
    if request.schema and "liked" in request.schema.json["properties"]:
        return {"liked": False, "why": "Too hot."}
    if request.schema and "mood" in request.schema.json["properties"]:
        return {"mood": "calm"}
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


@agent(output="share")
async def divide(by: int) -> float:
    return 1 / by


class Address(BaseModel):
    town: str
    floor: int = Field(0, ge=0, le=9)


class Order(BaseModel):
    address: Address
    size: Literal["small", "large"] = "small"
    remark: str | None = None
    photo: Image | None = None


@agent(output="seen")
async def price(amount: Decimal, code: int | str, rate: float, stops: list[Address] = ()) -> str:
    return repr([amount, code, rate])


class Parcel(BaseModel):
    label: str


class Pack(FlockAgent[Order, Parcel]):
    async def evaluate(self, order):
        photo = order.photo and f"{order.photo.name} {order.photo.media_type}"
        return {"label": f"{order.address.town}/{order.address.floor}/{order.size}/{order.remark}/{photo}"}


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
        Pack("pack"),
        divide,
        MapAgent("divide_all", agent=divide),
        MapAgent("ask_all", agent=HumanAgent("ask", description="{item}?", input="item", output="note: str")),
        FlockAgent(
            "sort",
            input="topic",
            output="mood: Literal['calm', 'angry']",
            router=LLMRouter(candidates=["chat", "write"], confidence_threshold=0.5),
        ),
        FlockAgent("rate", input="topic", output="liked: bool, why"),
        Flock(agents=[FlockAgent("sort", input="topic", output="mood: Literal['calm', 'cross']")]).as_agent(
            name="nested"
        ),
        price,
        Debate().as_agent("debate", input="topic"),
    ],
)
