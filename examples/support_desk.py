"""A support desk that remembers the conversation, reads a database, and refunds only with a person's yes.

flockctl chat examples/support_desk.py
"""

import sqlite3

from flock import Flock, FlockContext, tool
from flock.agents import TextAgent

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


refunds = TextAgent(
    name="refunds",
    description="Refunds an order when the customer wants their money back.",
    instructions="Answer the customer in one sentence.",
    tools=[refund_order],
    handoffs=["orders"],
)
orders = TextAgent(
    name="orders",
    description="Tells the customer where an order is.",
    instructions="Answer the customer in one sentence.",
    tools=[look_up_order],
    handoffs=["refunds"],
)
flock = Flock("support", agents=[orders, refunds], deps=database)

if __name__ == "__main__":
    for message in ("Where is order 1002?", "I want a refund for order 1001."):
        result = flock.run("orders", {"message": message}, session="customer-42")
        while result.run.pending:
            print(result.run.pending[0].question, "Yes.")
            result = flock.resume(result.run.id, {result.run.pending[0].id: {"approved": True}})
        print(f"{result.run.path[-1]}: {result.reply}")
