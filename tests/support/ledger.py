"""A flock with loops, tools and a fan-out, whose every paid action is noted. Run it as a script to be killed."""

import asyncio
import json
import sys
import zlib
from decimal import Decimal

from flock import Flock, FlockAgent, FlockContext, agent, tool
from flock.agents import MapAgent
from flock.routers import ConditionalRouter, DefaultRouter, IterativeListGeneratorRouter
from flock.testing import ScriptedModel, tool_call


def build(journal, note, wait=0.0):
    async def reply(request):
        key = zlib.crc32(json.dumps([m["content"] for m in request.messages]).encode())
        note("model", key)
        await asyncio.sleep(wait)
        if not request.tools:
            return {"topic": f"t{key}"}
        results = [message["content"] for message in request.messages if message["role"] == "tool"]
        if len(results) < 3:
            return [tool_call("pay", cents=key % 997), tool_call("look", cents=key % 991)]
        return {"total": sum(map(int, results))}

    async def pay(cents: int, context: FlockContext) -> int:
        note("pay", context.idempotency_key.partition(":")[2])
        context.append_variable("paid", cents)
        await asyncio.sleep(wait / 4)
        return cents

    @tool(idempotent=True)
    def look(cents: int, context: FlockContext) -> int:
        note("look", context.idempotency_key.partition(":")[2])
        return cents + 1

    again = ConditionalRouter(condition_context_key="round", expected_number=2, failure_agent="plan")

    @agent(output="round: int", router=again)
    def close(round: int, totals: list, context: FlockContext) -> int:
        context.append_variable("sums", Decimal(sum(entry["total"] for entry in totals)) / 100)
        return round + 1

    topics = IterativeListGeneratorRouter(
        target_list_field="topics", item_output_field="topic", max_iterations=3, next_agent="all"
    )
    worker = FlockAgent("work", input="topic", output="total: int", tools=[pay, look])
    agents = [
        FlockAgent("plan", input="round, previous_items", output="topic", router=topics),
        MapAgent(
            "all", agent=worker, over="topics", into="totals", concurrency=2, router=DefaultRouter(hand_off=close)
        ),
    ]
    return Flock(model=ScriptedModel(reply), agents=agents, journal=journal)


if __name__ == "__main__":
    flock = build(sys.argv[1], lambda kind, key: sys.stdout.write(f"{kind} {key}\n") and sys.stdout.flush(), wait=0.004)
    flock.run(input={"round": 0}, run_id="r")
