"""Apache Burr. It has no model client, so its actions call the OpenAI SDK."""

from itertools import pairwise

from ..task import kilobyte
from . import openai_sdk

connect = openai_sdk.connect


def chain(client, length):
    from burr.core import ApplicationBuilder, GraphBuilder, action

    call = openai_sdk.chain(client, 1)

    @action(reads=["text"], writes=["text"])
    async def agent(state):
        return state.update(text=await call(state["text"]))

    names = [f"agent{i}" for i in range(length)]
    graph = GraphBuilder().with_actions(**dict.fromkeys(names, agent)).with_transitions(*pairwise(names)).build()

    async def run(text):
        app = await ApplicationBuilder().with_graph(graph).with_state(text=text).with_entrypoint(names[0]).abuild()
        return (await app.arun(halt_after=names[-1:]))[2]["text"]

    return run


def ping_pong(node, steps, **state):
    from burr.core import ApplicationBuilder, Condition, Result

    again = Condition.lmda(lambda state: state["count"] < steps, ["count"])
    builder = ApplicationBuilder().with_actions(ping=node, pong=node, done=Result("count"))
    builder = builder.with_transitions(("ping", "pong"), ("pong", "ping", again), ("pong", "done"))
    return builder.with_state(count=0, **state).with_entrypoint("ping")


def handoff(steps):
    from burr.core import action

    @action(reads=["count"], writes=["count"])
    def node(state):
        return state.update(count=state["count"] + 1)

    app = ping_pong(node, steps).build()
    return lambda: app.run(halt_before=["done"])[2]["count"]


def durable(steps, path):
    from burr.core import action
    from burr.core.persistence import SQLitePersister

    @action(reads=["count", "log"], writes=["count", "log"])
    def node(state):
        return state.update(count=state["count"] + 1).append(log=kilobyte())

    persister = SQLitePersister.from_values(path)
    persister.initialize()
    app = ping_pong(node, steps, log=[]).with_state_persister(persister).with_identifiers(app_id="bench").build()
    return lambda: len(app.run(halt_before=["done"])[2]["log"])
