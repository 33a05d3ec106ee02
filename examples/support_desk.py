"""A support desk that reads a database, cites its policies, remembers a customer, and refunds only with approval.

flockctl chat examples/support_desk.py
"""

import sqlite3
from pathlib import Path

from flock import Flock, FlockContext, tool
from flock.agents import TextAgent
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
memory = Memory()

refunds = TextAgent(
    name="refunds",
    description="Refunds an order when the customer wants their money back.",
    instructions="Answer the customer in one sentence.",
    tools=[refund_order, policies, memory],
    handoffs=["orders"],
)
orders = TextAgent(
    name="orders",
    description="Tells the customer where an order is, and what the shop's policies say.",
    instructions="Answer in one sentence. Name the file of any policy that you use. Remember facts about the customer.",
    tools=[look_up_order, policies, memory],
    handoffs=["refunds"],
)
flock = Flock("support", agents=[orders, refunds], deps=database)

if __name__ == "__main__":
    for session, message in [
        ("monday", "Please remember that I live in Oslo."),
        ("monday", "Where is order 1002?"),
        ("monday", "I want a refund for order 1001."),
        ("friday", "How long is the warranty on a toaster?"),
        ("friday", "Where do I live?"),
    ]:
        result = flock.run("orders", {"message": message}, session=session, owner="customer-42")
        while result.run.pending:
            print(result.run.pending[0].question, "Yes.")
            result = flock.resume(result.run.id, {result.run.pending[0].id: {"approved": True}})
        print(f"{result.run.path[-1]}: {result.reply}")
