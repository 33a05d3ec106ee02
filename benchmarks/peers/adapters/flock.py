"""Flock through its public names, with its defaults: validation and the check are on."""

from ..task import CLAUDE, GEMINI, INSTRUCTIONS, KEY, MODEL, kilobyte, look_up

NAMES = {
    "chat": f"openai/{MODEL}",
    "responses": f"openai/responses/{MODEL}",
    "messages": f"anthropic/{CLAUDE}",
    "gemini": f"gemini/{GEMINI}",
}


def connect(url, prefix="", journal=None, wire="chat"):
    from flock import Model

    cap = 1024 if wire == "messages" else None  # The floor's. Without one, Claude's reply would be streamed.
    return {"model": Model(prefix + NAMES[wire], api_base=url, api_key=KEY, max_tokens=cap), "journal": journal}


def finished_runs(journal):
    from flock.journal import Journal

    return sum(run.status == "finished" for run in Journal(journal).runs(limit=None))


def chain(options, length):
    from flock import Flock, FlockAgent
    from flock.routers import DefaultRouter

    def build(i):
        router = DefaultRouter(hand_off=f"agent{i + 1}") if i + 1 < length else None
        output = "label: str, score: float, urgent: bool"
        source = "label: str" if i else "text: str"
        return FlockAgent(name=f"agent{i}", description=INSTRUCTIONS, input=source, output=output, router=router)

    flock = Flock(agents=[build(i) for i in range(length)], **options)

    async def run(text):
        return (await flock.run_async("agent0", {"text": text}))["label"]

    return run


def tool_loop(options):
    from flock import Flock
    from flock.agents import TextAgent

    flock = Flock(agents=[TextAgent("agent", description=INSTRUCTIONS, tools=[look_up], max_turns=20)], **options)

    async def run(text):
        return (await flock.run_async("agent", {"message": text}))["reply"]

    return run


def stream(options):
    from flock import Flock
    from flock.agents import TextAgent
    from flock.events import TextDelta

    flock = Flock(agents=[TextAgent("agent", description=INSTRUCTIONS)], **options)

    async def run(text):
        return [event.text async for event in flock.stream("agent", {"message": text}) if isinstance(event, TextDelta)]

    return run


def ping_pong(steps, output, extra, **options):
    from flock import Flock, FlockAgent, Limits
    from flock.routers import ConditionalRouter, DefaultRouter

    class Count(FlockAgent):
        async def evaluate(self, inputs):
            return {"count": inputs["count"] + 1, **extra()}

    again = ConditionalRouter(
        condition_context_key="count", expected_number=steps, number_mode="<", success_agent="ping"
    )
    ping = Count(name="ping", input="count: int", output=output, router=DefaultRouter(hand_off="pong"))
    pong = Count(name="pong", input="count: int", output=output, router=again)
    flock = Flock(agents=[ping, pong], limits=Limits(max_steps=steps + 10), **options)
    return lambda: flock.run("ping", {"count": 0})["count"]


def handoff(steps):
    return ping_pong(steps, "count: int", dict)


def durable(steps, path):
    """Each step's kilobyte joins the run's history, which is the log that the peers keep in their state."""
    return ping_pong(steps, "count: int, item: str", lambda: {"item": kilobyte()}, journal=path)
