"""The programs behind the files in `stored/`. They use only what release 0.2's manual shows, and never change.

What a model or a tool says starts with "then" if release 0.2 heard it, and with "now" in a test. So a result shows
which of its parts came from the record.
"""

import asyncio
import hashlib
import json
from datetime import date
from decimal import Decimal

from pydantic import BaseModel
from released.programs import embed

from flock import (
    Flock,
    FlockAgent,
    FlockContext,
    FlockModule,
    FlockRouter,
    Guard,
    HandOffRequest,
    ModelError,
    agent,
    tool,
)
from flock.agents import HumanAgent, MapAgent, ParallelAgent, TextAgent
from flock.models import Cascade, Learned
from flock.routers import ConditionalRouter, LLMRouter
from flock.search import Knowledge, Memory
from flock.testing import ScriptedModel, tool_call

# For each message, the tools that the model calls, turn by turn.
WISHES = {
    "Refund it.": [[tool_call("reserve", order=1)], [tool_call("refund", order=1)]],
    "Do it all at once.": [[tool_call("reserve", order=2), tool_call("refund", order=2), tool_call("email", order=2)]],
    "Refund both.": [[tool_call("refund", order=3), tool_call("refund", order=4)]],
    "Ship it.": [[tool_call("reserve", order=5)], [tool_call("ship", order=5)]],
    "Reserve it.": [[tool_call("reserve", order=6)]],
    "Ask the clerk.": [[tool_call("email", order=7)], [tool_call("clerk", message="Refund it.")]],
    "Read the terms.": [*([tool_call("terms", page=page)] for page in range(6)), [tool_call("refund", order=8)]],
    "About my invoice.": [[tool_call("transfer_to_billing")]],
    "I have moved.": [[tool_call("remember", fact="Lives in Bergen.")]],
}
ROWS = [{"order": 1}, {"order": "unreadable"}, {"order": 2}, {"order": 2}, {"order": 3}, {"order": 4}]
HANDBOOK = {"returns.md": "A refund takes five days.", "parking.md": "Leave your car behind the shop."}
CARD = "4111 1111 1111 1111"


class Order(BaseModel):
    number: int
    tags: set[str]


VALUES = {
    "order": Order(number=7, tags={"gift"}),
    "price": Decimal("9.90"),
    "due": date(2030, 1, 2),
    "label": b"\x00\xff",
    "sizes": {1: (2, 3)},
}


def page_of(number):
    """Large enough to be stored apart from its record."""
    return f"Page {number}. " + "All sales are final. " * 100


def no_cards(values):
    return "Never send a card number." if CARD in str(values) else None


GUARDS = [Guard(input=no_cards, output=no_cards)]


class AskingRouter(FlockRouter):
    targets = ("close",)

    async def route(self, current_agent, result, context):
        advice = await context.complete("Advise.")
        answer = await context.ask(f"Close the case? {advice.text}", "close: bool")
        return HandOffRequest("close" if answer["close"] else "")


class FivePages(FlockRouter):
    targets = ("write",)

    def route(self, current_agent, result, context):
        return HandOffRequest("write" if len(context.get_variable("pages")) < 5 else "")


class Signature(FlockModule):
    async def on_post_evaluate(self, agent, inputs, context, result):
        answer = await context.ask("Who signs it?", "name: str")
        context.set_variable("signer", answer["name"])


class Shop:
    """A support desk. `done` lists all that its model was asked and its tools and Python agents did."""

    def __init__(self, time="now", **options):
        self.time = time
        self.done = []
        self.down = set()
        """The entries of `done` that fail instead."""
        self.while_shipping = None
        self.model = ScriptedModel(self.reply)
        self.memory = Memory(embedder=embed)
        agents = [*self.model_agents(), *self.python_agents(), *self.chat_agents(), *self.fan_outs()]
        self.flock = Flock("shop", model=self.model, agents=agents, **options)

    def do(self, what):
        if what in self.down:
            raise ModelError(f"It is down: {what}")
        self.done.append(what)
        return f"{self.time} {what}"

    def reply(self, request):
        fields = list(request.schema.json["properties"]) if request.schema else []
        if "next_agent" in fields:
            self.do("model route")
            return {"next_agent": "close", "confidence": 0.9, "reasoning": "It is answered."}
        wishes, turn = latest_turn(request.messages)
        taken = sum(bool(message.get("tool_calls")) for message in turn)
        if request.tools and taken < len(wishes):
            self.do("model tools")
            return wishes[taken]
        results = [message["content"][:200] for message in turn if message["role"] == "tool"]
        text = self.do(f"model {fields[0]}" if fields else "model text")
        if results:
            text += f" ({'; '.join(results)})"
        return {fields[0]: text} if fields else text

    def tools(self):
        def reserve(order: int) -> str:
            """Set an order's goods aside."""
            return self.do(f"reserve {order}")

        def email(order: int) -> str:
            """Write to the customer."""
            return self.do(f"email {order}")

        @tool(approval=True)
        def refund(order: int, reason: str = "goodwill") -> str:
            """Pay money back."""
            return self.do(f"refund {order}")

        async def ship(order: int) -> str:
            """Send the goods."""
            if self.while_shipping:
                await self.while_shipping()
            return self.do(f"ship {order}")

        @tool(idempotent=True)
        def terms(page: int) -> str:
            """A page of the terms of sale."""
            self.do(f"terms {page}")
            return page_of(page)

        return [reserve, email, refund, ship, terms]

    def model_agents(self):
        tools = self.tools()
        clerk = TextAgent("clerk", description="Help the customer.", tools=tools)
        router = LLMRouter(candidates=["close", "escalate"])
        desk = TextAgent("desk", description="Help the customer.", tools=tools, router=router)
        branch = Flock("branch", agents=[TextAgent("teller", tools=tools)])
        return [
            clerk,
            desk,
            FlockAgent("close", description="End the case.", input="reply", output="summary"),
            FlockAgent("escalate", description="Call a manager.", input="reply", output="summary"),
            FlockAgent("routed", input="message", output="reply", router=AskingRouter()),
            FlockAgent("signed", input="message", output="reply", modules=[Signature()]),
            TextAgent("manager", tools=[*tools, clerk]),
            branch.as_agent(name="branch", router="close"),
            FlockAgent("title", input="message", output="title"),
        ]

    def python_agents(self):
        @agent(output="order", router="desk")
        def find(message: str, context: FlockContext) -> Order | None:
            self.do("find")
            for name in ("price", "due", "label", "sizes"):
                context.set_variable(name, VALUES[name])
            return VALUES["order"]

        @agent(output="receipt")
        def pay(order: int) -> str:
            return self.do(f"pay {order}")

        @agent(output="quote", pure=True, version="1")
        def price(order: int) -> str:
            return self.do(f"price {order}")

        @agent(output="parts")
        def plain(message: str, context: FlockContext) -> list[str]:
            paid = context.call("pay", {"order": 1})
            said = context.complete("Say something.")
            answer = context.ask("Who is it for?", "name: str")
            again = context.call("pay", {"order": 1})
            return [paid.receipt, said.text, answer["name"], again.receipt]

        async def draw():
            return self.do("draw")

        @agent(output="parts")
        async def awaiting(message: str, context: FlockContext) -> list[str]:
            paid = await context.call("pay", {"order": 1})
            said = await context.complete("Say something.")
            drawn = await context.recorded("draw", {"from": "hat"}, draw)
            answer = await context.ask("Who is it for?", "name: str")
            again = await context.recorded("draw", {"from": "hat"}, draw)
            return [paid.receipt, said.text, drawn, answer["name"], again]

        @agent(output="parts")
        async def gathering(message: str, context: FlockContext) -> list[str]:
            async def pay_for(order):
                return (await context.call("pay", {"order": order})).receipt

            async def say():
                return (await context.complete("Say something.")).text

            async def draw_one():
                return await context.recorded("draw", {"from": "hat"}, draw)

            parts = await asyncio.gather(pay_for(1), pay_for(2), pay_for(2), say(), draw_one())
            answer = await context.ask("Who is it for?", "name: str")
            return [*parts, answer["name"]]

        @agent(output="parts")
        def surviving(message: str, context: FlockContext) -> list[str]:
            try:
                said = context.complete("Say something.").text
            except ModelError:
                said = "no model"
            answer = context.ask("Who is it for?", "name: str")
            return [said, answer["name"]]

        @agent(output="book", router=FivePages())
        def write(context: FlockContext, book: str = "") -> str:
            pages = context.get_variable("pages", [])
            number = len(pages) + 1
            self.do(f"write {number}")
            context.set_variable("pages", [*pages, page_of(number)])
            context.append_variable("numbers", number)
            context.complete(book + page_of(number))
            if number == 4:
                context.ask("Print it?", "approved: bool")
            return book + page_of(number)

        # On Temporal, the records of so many steps no longer travel inline, but through the store.
        until_45 = ConditionalRouter(
            condition_context_key="total", expected_number=45, success_agent="clerk", failure_agent="count"
        )

        @agent(output="total", router=until_45)
        def count(total: int = 0) -> int:
            self.do("count")
            return total + 1

        return [find, pay, price, plain, awaiting, gathering, surviving, write, count]

    def chat_agents(self):
        @agent(output="reply")
        def basket(message: str, context: FlockContext) -> str:
            items = [*context.get_session_value("items", []), message]
            context.set_session_value("items", items)
            return ", ".join(items)

        billing = TextAgent("billing", description="Invoices.")
        front = TextAgent("front", description="Greet the customer.", handoffs=[billing])
        return [front, basket, TextAgent("friend", tools=[self.memory])]

    def fan_outs(self):
        @agent(output="signer")
        def paper(item: int, context: FlockContext) -> str:
            paid = context.call("pay", {"order": item})
            answer = context.ask(f"Who signs {item}?", "name: str")
            return f"{paid.receipt} by {answer['name']}"

        legal = HumanAgent("legal", description="Is it legal?", input="message", output="legal: bool")
        cheap = HumanAgent("cheap", description="Is it cheap?", input="message", output="cheap: bool")
        slogan = FlockAgent("slogan", input="message", output="slogan")
        return [
            MapAgent("papers", agent=paper, over="items", item="item", into="papers", errors_into="errors"),
            ParallelAgent("board", agents=[legal, cheap, slogan]),
        ]


def latest_turn(messages):
    """The wishes for the user's latest message, and the messages that have followed it."""
    start = max(at for at, message in enumerate(messages) if message["role"] == "user")
    asked = str(messages[start]["content"])
    wishes = next((calls for text, calls in WISHES.items() if text in asked), [])
    return wishes, messages[start + 1 :]


class Triage:
    """A cascade in front of a `reference` model. A message with "urgent" in it then waits for a signature."""

    def __init__(self, journal):
        self.reference = ScriptedModel(self.reply, name="reference")
        model = Cascade([Learned(embedder=embed), self.reference], agreement=0.8)
        triage = FlockAgent("triage", input="text", output="team: Literal['cards', 'loans']", modules=[IfUrgent()])
        self.flock = Flock("triage", model=model, agents=[triage], journal=journal)

    def reply(self, request):
        return {"team": "cards" if "card" in request.messages[-1]["content"] else "loans"}


class IfUrgent(Signature):
    async def on_post_evaluate(self, agent, inputs, context, result):
        if "urgent" in inputs["text"]:
            await super().on_post_evaluate(agent, inputs, context, result)


def ticket(number):
    return f"my card is lost {number}" if number % 2 else f"a loan for a house {number}"


class Library:
    """A handbook with its search index. `embedded` lists the texts that its embedder was given."""

    def __init__(self, folder, index):
        self.embedded = []
        self.folder = folder.resolve()
        self.folder.mkdir()
        for name, text in HANDBOOK.items():
            (self.folder / name).write_text(text)
        self.knowledge = Knowledge(self.folder, embedder=self.embed, index=index)

    def embed(self, texts):
        self.embedded += texts
        return embed(texts)

    @property
    def index_name(self):
        """Release 0.2 names an index after the folder's absolute path and the settings, so a dump has `{index}`."""
        about = json.dumps([str(self.folder), [], 800, "utf-8-sig"])
        return "k" + hashlib.sha256(about.encode()).hexdigest()[:16]
