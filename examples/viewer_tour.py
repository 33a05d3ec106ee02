"""A support desk with a router, a fan-out, a retry and a pause, to look at in the viewer. Its model is scripted.

python examples/viewer_tour.py
flockctl view examples/viewer_tour.py
"""

import asyncio
import json

from flock import Flock, FlockAgent, Reply, Usage, tool
from flock.agents import HumanAgent, MapAgent
from flock.routers import ConditionalRouter, DefaultRouter, LLMRouter
from flock.testing import ScriptedModel, tool_call

CHARGES = {"ch_1041": "49.00 EUR on 3 March, settled", "ch_1042": "49.00 EUR on 3 March, same order as ch_1041"}
CURT = "We will refund you."
KIND = "Sorry about that! Charge ch_1042 was a duplicate, and 49.00 EUR is on its way back to your card."


@tool(idempotent=True)
def look_up_charge(charge: str) -> str:
    """Find a charge in the ledger."""
    return CHARGES[charge]


def script(request):
    asked = " ".join(str(message["content"]) for message in request.messages)
    fields = request.schema.json["properties"] if request.schema else {}
    if "topic" in fields:
        topic = "double charge" if "twice" in asked else "login"
        return {"topic": topic, "charges": list(CHARGES) if "twice" in asked else []}
    if "next_agent" in fields:
        if "double charge" in asked:
            return {"next_agent": "audit", "confidence": 0.94, "reasoning": "Two charges for one order need checking."}
        return {"next_agent": "help_desk", "confidence": 0.81, "reasoning": "No payment is involved."}
    if "reply" in fields:
        if "how-to" in asked:
            return {"reply": "Choose 'Forgot password' on the sign-in page."}
        return {"reply": KIND if "Apologise" in asked else CURT}
    if request.messages[-1]["role"] == "tool":
        return {"duplicate": "same order" in request.messages[-1]["content"]}
    return tool_call("look_up_charge", charge="ch_1042" if "ch_1042" in asked else "ch_1041")


async def answer(request):
    """The script, with made-up times and prices."""
    reply = await ScriptedModel(script).complete(request)
    read, written = len(json.dumps(request.messages)) // 3, len(reply.text) // 3 + 12
    await asyncio.sleep(0.03 + written / 400)
    usage = Usage(1, read, written, read * 2.5e-6 + written * 1e-5)
    return Reply(reply.text, reply.tool_calls, usage=usage, model="scripted")


triage = FlockAgent(
    "triage",
    description="Name the topic of the ticket and the charges that it concerns.",
    input="ticket: str",
    output="topic: str, charges: list[str]",
    router=LLMRouter(candidates=["audit", "help_desk"], allow_finish=False),
)
check_charge = FlockAgent(
    "check_charge",
    description="Say whether the charge is a duplicate.",
    input="charge: str",
    output="duplicate: bool",
    tools=[look_up_charge],
)
audit = MapAgent(
    "audit",
    description="Checks disputed charges.",
    agent=check_charge,
    over="charges",
    into="findings",
    router=DefaultRouter(hand_off="write_reply"),
)
write_reply = FlockAgent(
    "write_reply",
    description="Write to the customer.",
    input="ticket: str, findings: list",
    output="reply: str",
    router=ConditionalRouter(
        condition_context_key="reply",
        condition_callable="polite",
        success_agent="approve",
        retry_on_failure=True,
        feedback_on_failure="Apologise, and name the amount.",
    ),
)
approve = HumanAgent("approve", description="Send this reply?", input="reply: str", output="approved: bool")
help_desk = FlockAgent("help_desk", description="Answers how-to questions.", input="ticket: str", output="reply: str")

flock = Flock(
    "support desk",
    model=ScriptedModel(answer),
    agents=[triage, audit, write_reply, approve, help_desk],
    callables={"polite": lambda reply: "Sorry" in reply},
    journal=".flock/tour.db",
)

if __name__ == "__main__":
    flock.run("triage", {"ticket": "How do I reset my password?"})
    flock.run("triage", {"ticket": "I paid twice for one order."})
    paused = flock.run("triage", {"ticket": "My card was charged twice on 3 March."}).run
    print(flock.resume(paused.id, {"approved": True}).run.path)
    print("Now run: flockctl view examples/viewer_tour.py")
