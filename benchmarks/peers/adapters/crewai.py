"""CrewAI: Agent.kickoff_async for model calls, and a Flow with a router for the hand-off."""

from ..task import INSTRUCTIONS, KEY, MODEL, answer_type, in_sequence, kilobyte


def connect(url):
    from crewai import LLM

    return LLM(model=f"openai/{MODEL}", base_url=url, api_key=KEY)


def chain(llm, length):
    from crewai import Agent

    def build(name):
        agent = Agent(role=name, goal=INSTRUCTIONS, backstory="", llm=llm)

        async def call(text):
            return (await agent.kickoff_async(text, response_format=answer_type())).pydantic

        return call

    return in_sequence([build(f"agent{i}") for i in range(length)])


def ping_pong(steps, update, decorate=lambda flow: flow):
    from crewai.flow.flow import Flow, router, start
    from pydantic import BaseModel

    class State(BaseModel):
        id: str = "bench"
        count: int = 0
        log: list[str] = []

    @decorate
    class PingPong(Flow[State]):
        @start("again")
        def ping(self):
            self.state.count += 1
            update(self.state)

        @router(ping)
        def pong(self):
            self.state.count += 1
            update(self.state)
            return "again" if self.state.count < steps else "done"

    flow = PingPong(max_method_calls=steps + 10, suppress_flow_events=True)

    def run():
        flow.kickoff()
        return flow.state.count

    return run


def handoff(steps):
    return ping_pong(steps, lambda state: None)


def durable(steps, path):
    from crewai.flow.persistence import SQLiteFlowPersistence, persist

    return ping_pong(steps, lambda state: state.log.append(kilobyte()), persist(SQLiteFlowPersistence(path)))
