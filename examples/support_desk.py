"""A support desk that reads a database, cites its policies, remembers a customer, and refunds only with approval.

flockctl chat examples/support_desk.py
"""

import sqlite3
from pathlib import Path
from typing import Literal

from flock import Flock, FlockContext, agent, tool
from flock.agents import TextAgent
from flock.routers import LearnedRouter, SwitchRouter
from flock.search import Knowledge, Memory

database = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
database.executescript("""
    CREATE TABLE orders(number INTEGER PRIMARY KEY, item TEXT, euros INTEGER, status TEXT);
    INSERT INTO orders VALUES (1001, 'kettle', 40, 'delivered'), (1002, 'toaster', 25, 'on its way');
""")


@tool(idempotent=True)
def look_up_order(number: int, context: FlockContext) -> str:
    """Find an order's item, price and status."""
    order = context.deps.execute("SELECT item, euros, status FROM orders WHERE number = ?", [number]).fetchone()
    return "The {} cost {} euros and is {}.".format(*order) if order else f"There is no order {number}."


@tool(approval=True)
def refund_order(number: int, context: FlockContext) -> str:
    """Pay an order's price back to the customer."""
    refund = "UPDATE orders SET status = 'refunded' WHERE number = ? AND status != 'refunded'"
    done = context.deps.execute(refund, [number]).rowcount
    return f"Order {number} is refunded." if done else f"Order {number} does not exist, or is already refunded."


policies = Knowledge(Path(__file__).with_name("policies"), name="search_policies", limit=2)
memory = Memory(shared=True)  # So that you can chat with no --owner. Leave it out where there are real customers.

refunds = TextAgent(
    name="refunds",
    description="You refund orders with your tool.",
    instructions="Answer in one sentence.",
    tools=[refund_order],
)
orders = TextAgent(
    name="orders",
    description="You help a shop's customers. Use your tools to find facts, and never guess.",
    instructions="Answer in one sentence. Name the file of any policy that you use. Remember facts about the customer.",
    tools=[look_up_order, policies, memory],
)

# A small model often talks about a transfer without making it, so a few examples choose the agent instead.
topics = LearnedRouter(
    input_field="message",
    max_error=None,
    examples={
        "refunds": [
            "I need a refund.",
            "Refund order 2040.",
            "Give me my money back for order 17.",
            "It is broken, so please pay me back.",
            "It took too long. I'd like it refunded.",
        ],
        "orders": [
            "Where is my order 2040?",
            "What is the price and status of order 17?",
            "How long is the warranty?",
            "What is your policy on returns and delivery?",
            "Remember that I moved to Rome.",
            "What do you know about me?",
        ],
        "as before": ["2040", "The order number is 17.", "It's order 2040", "Yes, please.", "No.", "Thank you."],
    },
)


@agent(output="reply")
def ask() -> str:
    """A model that lacks the order's number might make one up."""
    return "Of course. What is the order's number?"


@agent(output="team", router=SwitchRouter(on="team", cases={"orders": orders, "refunds": refunds, "ask": ask}))
def desk(message: str, context: FlockContext) -> Literal["orders", "refunds", "ask"]:
    """Goes by the customer's latest message that has a topic of its own."""
    said = [*(turn["content"] for turn in context.messages if turn["role"] == "user"), message][-6:]
    chosen = [guess.agent for guess in topics.predict(said) if guess.agent != "as before"]
    if chosen[-1:] != ["refunds"]:
        return "orders"
    return "refunds" if any(map(str.isdigit, "".join(said))) else "ask"


flock = Flock("support", agents=[desk, orders, refunds, ask], deps=database)

if __name__ == "__main__":
    for session, message in [
        ("monday", "Please remember that I live in Oslo."),
        ("monday", "Where is order 1002?"),
        ("monday", "I want a refund for order 1001."),
        ("friday", "How long is the warranty on a toaster?"),
        ("friday", "Where do I live?"),
    ]:
        result = flock.run("desk", {"message": message}, session=session, owner="customer-42")
        while result.run.pending:
            print(result.run.pending[0].question, "Yes.")
            result = flock.resume(result.run.pending[0], {"approved": True})
        print(f"{result.run.path[-1]}: {result.reply}")
