"""The programs behind the files in `stored/`. They use only what release 0.1 has, and never change."""

import hashlib
import json
import zlib

from pydantic import BaseModel

from flock import Flock, FlockAgent, ModelError, agent, tool
from flock.agents import HumanAgent, MapAgent
from flock.modules import AssertionCheckerModule
from flock.routers import DefaultRouter, LLMRouter
from flock.testing import ScriptedModel, tool_call

ROWS = [{"message": f"refund {amount}"} for amount in (1, 2, 2, 3, 4)]
EXAMPLES = {
    "cards": [f"my card is {state}" for state in ("lost", "stolen", "broken", "late", "blocked")],
    "loans": [f"a loan for a {thing}" for thing in ("house", "car", "boat", "shop", "farm")],
}
FLOWS = {
    "summaries": ("Summarise `docs/`: `a.md` becomes `a.summary.md`.", "one output per file", "{stem}.summary.md"),
    "report": ("Sum `docs/` up in `out/report.md`.", "one result from all files", "report.md"),
}


class Order(BaseModel):
    number: int
    tags: set[str]


class Shop:
    """A support desk, and a list of all that its model was asked and its tools did."""

    def __init__(self, **options):
        self.done, self.down = [], set()
        self.model = ScriptedModel(self.reply)

        def look_up(number: int) -> str:
            """An order's state."""
            self.done.append(f"look_up {number}")
            return "delivered " * 300

        def refund(amount: int, reason: str = "goodwill") -> str:
            """Pay money back."""
            self.done.append(f"refund {amount}")
            return "paid"

        @agent(output="order", router=DefaultRouter(hand_off="clerk"))
        def find(message: str) -> Order | None:
            return Order(number=len(message), tags={"gift"})

        router = LLMRouter(candidates=["close"])
        clerk = FlockAgent(
            "clerk",
            description="Help the customer.",
            input="message",
            output="reply",
            tools=[look_up, tool(refund, approval=True)],
            modules=[AssertionCheckerModule(["The reply is polite."])],
            router=router,
        )
        close = FlockAgent("close", input="reply", output="summary")
        pay = FlockAgent("pay", input="message", output="reply", tools=[refund])
        chat = FlockAgent("chat", input="message", output="reply")
        sign = HumanAgent("sign", description="Sign {item}?", input="item", output="signed: bool")
        papers = MapAgent("papers", agent=sign, pure=True)
        self.flock = Flock("shop", model=self.model, agents=[find, clerk, close, pay, chat, papers], **options)

    def reply(self, request):
        fields = list(request.schema.json["properties"]) if request.schema else []
        asked = next(message["content"] for message in reversed(request.messages) if message["role"] == "user")
        if self.down & {*fields, asked}:
            raise ModelError("The model is down.")
        self.done.append(f"model {fields[0] if fields else 'tools'}")
        if "passed" in fields:
            return {"passed": True, "reason": "It is."}
        if "next_agent" in fields:
            return {"next_agent": "close", "confidence": 0.9, "reasoning": "It is answered."}
        results = sum(message["role"] == "tool" for message in request.messages)
        wishes = (
            [tool_call("look_up", number=7), tool_call("refund", amount=int(asked.split()[-1]))] if not fields else []
        )
        if left := [wish for wish in wishes if wish.name in [offered.name for offered in request.tools]][results:]:
            return left[0]
        return {(fields or ["reply"])[0]: f"After {len(request.messages)} messages."}


def embed(texts):
    return [[sum(zlib.crc32(word.encode()) % 64 == at for word in text.split()) for at in range(64)] for text in texts]


def flow_model(name):
    _, shape, output = FLOWS[name]
    plan = {"shape": shape, "sources": ["docs/"], "output": output, "task": "Do it.", "fields": [], "answer": "status"}

    def reply(request):
        if request.schema and "plan" in request.schema.json["properties"]:
            return {"plan": plan}
        return hashlib.sha256(json.dumps(request.messages).encode()).hexdigest()[:12]

    return ScriptedModel(reply)
