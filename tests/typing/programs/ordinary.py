from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from flock import Flock, FlockAgent, FlockContext, FlockModule, Guard, Reply, Request, ToolRequest, agent, tool
from flock.agents import TextAgent
from flock.extend import AnyAgent, AskModel, RunTool
from flock.routers import (
    AgentRouter,
    ConditionalRouter,
    DefaultRouter,
    FeedbackRetryRouter,
    IterativeListGeneratorRouter,
    LearnedRouter,
    LLMRouter,
    SwitchRouter,
)


@dataclass
class Shop:
    customer: str


class Verdict(BaseModel):
    team: str


@tool(approval=True)
def refund(amount: int, context: FlockContext[Shop]) -> str:
    print(context.deps.custmer)  # mistake
    return context.deps.customer


@tool
def stock(item: str) -> int:
    return len(item)


@agent(output="queue")
def assign(team: str) -> str:
    return team


@agent(output="team")
async def decide(context: FlockContext[Shop]) -> str:
    reply = await context.complete("Which team?", Verdict)
    print(reply.parsed.taem)  # mistake
    print(reply.txet)  # mistake
    result = await context.call("assign", {"team": "a"})
    print(result.run.pth)  # mistake
    answer = await context.ask("Sure?")
    print(answer.approved)  # mistake
    return reply.parsed.team + result.run.path[0] + str(answer["answer"])


@agent(output="team")
def decide_in_a_thread(context: FlockContext[Shop]) -> str:
    print(context.complete("Which team?", Verdict).parsed.taem)  # mistake
    return context.complete("Which team?", Verdict).parsed.team


class Hooks(FlockModule):
    def on_initialize(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> None:
        print(agent.name)

    async def on_terminate(
        self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext, result: dict[str, Any]
    ) -> None:
        print(result)

    async def around_model(self, request: Request, proceed: AskModel, context: FlockContext) -> Reply:
        return await proceed(replace(request, model="openai/gpt-4o"))

    async def around_tool(self, call: ToolRequest, proceed: RunTool, context: FlockContext) -> Any:
        return await proceed(call)


def about(context: FlockContext[Shop]) -> str:
    return context.deps.customer


count: int = stock("pen")
stock(3)  # mistake
stock()  # mistake
queue: str = assign("cards")
assign(taem="cards")  # mistake

desk = TextAgent("desk", instructions=about, tools=[refund, stock], router="assign")
flock = Flock(agents=[desk, assign], modules=[Hooks()], guards=[Guard(input="It is polite.")])
team: str = flock.run("desk", {"message": "Hi"}, session="7", owner="acme").run.read(Verdict).team
print(flock.run("desk").run.read(Verdict).taem)  # mistake
print(flock.run("desk", output=Verdict).taem)  # mistake
flock.run("desk", sesion="7")  # mistake
flock.resume("id", True, limit=None)  # mistake
flock.stream("desk", runid="7")  # mistake
flock.stream_resume("id", answr=True)  # mistake
flock.run_batch("desk", [], concurency=2)  # mistake
Flock(jornal="runs.db")  # mistake
FlockAgent("a", ouput="x")  # mistake
TextAgent("a", tool=[stock])  # mistake

chain = LLMRouter(candidates=[desk, "assign"], confidence_threshold=0.7) | DefaultRouter(hand_off=desk)
SwitchRouter(on="team", cases={"a": desk, "b": "assign"})
DefaultRouter(handoff="a")  # mistake
LLMRouter(candidate=["a"])  # mistake
AgentRouter(confidence_treshold=0.5)  # mistake
ConditionalRouter(condition_context_key="a", expected_bool=True, sucess_agent="b")  # mistake
FeedbackRetryRouter(retries=2)  # mistake
IterativeListGeneratorRouter(target_list_field="a", item_output_field="b", max_iteration=2)  # mistake
LearnedRouter(input_feild="text")  # mistake
SwitchRouter(on="team", case={"a": "b"})  # mistake
