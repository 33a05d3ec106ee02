"""LangGraph with ChatOpenAI nodes and SqliteSaver, at the default durability."""

import operator
from typing import Annotated, TypedDict

from ..task import KEY, MODEL, answer_type, kilobyte, look_up, messages
from . import openai_sdk


def connect(url, aiohttp=False):
    from langchain_openai import ChatOpenAI

    client = openai_sdk.transport(aiohttp)
    return ChatOpenAI(model=MODEL, base_url=url, api_key=KEY, use_responses_api=False, http_async_client=client)


def chain(model, length):
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        text: str

    typed = model.with_structured_output(answer_type())

    async def agent(state):
        return {"text": (await typed.ainvoke(messages(state["text"]))).label}

    builder = StateGraph(State).add_sequence([(f"agent{i}", agent) for i in range(length)])
    graph = builder.add_edge(START, "agent0").compile()

    async def run(text):
        return (await graph.ainvoke({"text": text}))["text"]

    return run


def tool_loop(model):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    bound = model.bind_tools([look_up])

    async def agent(state):
        return {"messages": [await bound.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node("agent", agent).add_node("tools", ToolNode([look_up]))
    builder.add_edge(START, "agent").add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")
    graph = builder.compile()

    async def run(text):
        return (await graph.ainvoke({"messages": messages(text)}))["messages"][-1].content

    return run


def ping_pong(state_type, node, steps):
    from langgraph.graph import END, START, StateGraph

    builder = StateGraph(state_type).add_node("ping", node).add_node("pong", node)
    builder.add_edge(START, "ping").add_edge("ping", "pong")
    return builder.add_conditional_edges("pong", lambda state: "ping" if state["count"] < steps else END)


def handoff(steps):
    class State(TypedDict):
        count: int

    graph = ping_pong(State, lambda state: {"count": state["count"] + 1}, steps).compile()
    return lambda: graph.invoke({"count": 0}, {"recursion_limit": steps + 10})["count"]


def durable(steps, path, delta=False):
    import sqlite3

    from langgraph.checkpoint.sqlite import SqliteSaver

    reducer = operator.add
    if delta:  # Stores each write and an occasional snapshot, not the whole list at every step.
        from langgraph.channels.delta import DeltaChannel

        reducer = DeltaChannel(lambda log, writes: log + [item for write in writes for item in write])

    class State(TypedDict):
        count: int
        log: Annotated[list, reducer]

    saver = SqliteSaver(sqlite3.connect(path, check_same_thread=False))
    saver.setup()
    graph = ping_pong(State, lambda state: {"count": state["count"] + 1, "log": [kilobyte()]}, steps).compile(saver)
    config = {"recursion_limit": steps + 10, "configurable": {"thread_id": "bench"}}
    return lambda: len(graph.invoke({"count": 0, "log": []}, config)["log"])
