"""The programs behind the files in `stored/`. They use only what release 0.1 has, and never change."""

from pydantic import BaseModel

from flock import Flock, FlockAgent, FlockModule, FlockRouter, HandOffRequest, ModelError, agent, tool
from flock.agents import HumanAgent, MapAgent
from flock.modules import AssertionCheckerModule
from flock.routers import DefaultRouter, LLMRouter
from flock.testing import ScriptedModel, tool_call

ROWS = [{"message": f"refund {amount}"} for amount in (1, 2, 2, 3, 4)]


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


class AskingRouter(FlockRouter):
    targets = ("close",)

    async def route(self, current_agent, result, context):
        answer = await context.ask("Close the case?", "close: bool")
        return HandOffRequest("close" if answer["close"] else "")


class Signature(FlockModule):
    async def on_post_evaluate(self, agent, inputs, context, result):
        answer = await context.ask("Who signs it?", "name: str")
        return {"reply": f"{result['reply']} Signed, {answer['name']}."}


def asking_flock(model, journal):
    """Its agent `routed` pauses in a router, and `signed` in a module, each after one model call."""
    routed = FlockAgent("routed", input="message", output="reply", router=AskingRouter())
    signed = FlockAgent("signed", input="message", output="reply", modules=[Signature()])
    close = FlockAgent("close", input="reply", output="summary")
    return Flock("asking", model=model, agents=[routed, signed, close], journal=journal)
