"""Turns a program into a flock, with public names only."""

import asyncio
import json
import threading
import time
import uuid
from dataclasses import replace

from flock import Flock, FlockAgent, FlockError, FlockModule, FlockRouter, Guard, HandOffRequest, LimitError, ModelError
from flock.agents import GroupChat, MapAgent, ParallelAgent, RaceAgent, TextAgent, VoteAgent
from flock.models import Cascade
from flock.modules import AssertionCheckerModule
from flock.routers import ConditionalRouter, DefaultRouter, FeedbackRetryRouter, SwitchRouter
from flock.testing import ScriptedModel
from simulation.program import (
    Await,
    Both,
    Call,
    Code,
    Confirm,
    Each,
    Hurry,
    Insist,
    Llm,
    Nap,
    Nested,
    Panel,
    Race,
    Stamp,
    Survive,
    Think,
    Together,
    Use,
)
from simulation.world import Outage

INPUT = "job: str, item: str"
FORBIDDEN = "the forbidden job"


class Doorman(Guard):
    def __init__(self):
        super().__init__(input=lambda values: "Not here." if FORBIDDEN in str(values) else None)


class Idle(FlockModule):
    async def around_model(self, request, proceed, context):
        return await proceed(request)


class Tag(FlockModule):
    async def around_tool(self, call, proceed, context):
        tagged = {"ref": uuid.uuid4().hex} if "ref" in call.arguments else {}
        return await proceed(replace(call, arguments=call.arguments | tagged))


class Audit(FlockModule):
    def __init__(self, builder):
        super().__init__()
        self.builder = builder

    async def on_terminate(self, agent, inputs, context, result):
        await self.builder.do(Use(agent.name + "!"), context.get_variable("item"), context, awaited)


class TurnedDown(Exception):
    pass


def is_retry(name, context):
    return any(step.agent == name for step in context.history)


class Judge(FlockModule):
    """Turns the first attempt down, by an error or by a value."""

    def __init__(self, raises):
        super().__init__()
        self.raises = raises

    async def on_terminate(self, agent, inputs, context, result):
        context.set_variable("is_good", is_retry(agent.name, context))
        if self.raises and not is_retry(agent.name, context):
            raise TurnedDown


class Critic(FlockAgent):
    output = "feedback: str"

    async def evaluate(self, inputs):
        return {"feedback": "" if is_retry(self.name, self.context) else "Again."}


class TryAgain(FlockRouter):
    def __init__(self, name, upcoming):
        super().__init__()
        self.upcoming, self.targets = upcoming, [name, *filter(None, [upcoming])]

    async def route(self, current_agent, result, context):
        return HandOffRequest(self.upcoming)

    async def route_error(self, agent, error, context):
        return HandOffRequest(agent.name)


async def awaited(call):
    return await call


async def given(result):
    return result


def without_a_loop(work):
    """The result of a coroutine that never waits, as none does in a plain `def`."""
    try:
        work.send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("A plain def was given something to wait for.")


class Builder:
    def __init__(self, world, program):
        self.world, self.program, self.tools = world, program, world.tools[program.tool_version]
        self.plans, self.callees = {}, {}

    def flock(self, journal):
        flock = Flock(model=self.model("plain"), agents=self.chain(self.program.steps), journal=journal, deps="house")
        flock.add_agent(Recall())
        flock.cache, flock.guards = self.program.cache, [Doorman()]
        if self.program.deps == "deps_for":
            flock.deps_for = lambda owner, input: f"account of {owner}"
        return flock

    def model(self, name):
        if "cascade" in name:
            stages = ["small", "medium", "large"] if "long" in name else ["small", "large"]
            return Cascade([self.model(stage) for stage in stages], seed=1)
        return ScriptedModel(lambda request: self.world.reply(name, request, self.plans), name=name)

    def chain(self, steps):
        names = ["", *(step.name for step in steps), ""]
        return [self.agent(step, names[at], names[at + 2]) for at, step in enumerate(steps)]

    def agent(self, part, previous="", upcoming=""):
        name, output = part.name, f"done_{part.name}"
        kinds = {"idle": Idle, "tag": Tag, "audit": lambda: Audit(self)}
        router, judges = self.retrying(part, previous, upcoming)
        options = {"router": router, "modules": [*(kinds[module]() for module in part.modules), *judges]}
        match part:
            case Code():
                return self.code(part)(name, input=INPUT, output=output, **options)
            case Llm():
                self.plans[name] = part.turns
                called = [self.agent(call.agent) for turn in part.turns for call in turn if isinstance(call, Call)]
                options |= {"tools": [*self.tools.values(), *called] if part.turns else []}
                options |= {"max_turns": len(part.turns)} if part.is_short else {}
                options |= {"description": f"You are {name}, on <{{item}}>." + " Be kind." * part.wording}
                return FlockAgent(name, input=INPUT, output=output, model=self.model(part.model), **options)
            case Each():
                options |= {"errors_into": f"failed_{name}"} if part.keeps_going else {}
                options["modules"].insert(0, NoteFailures(self.world, part))
                return MapAgent(name, agent=self.agent(part.agent), over="items", item="item", into=output, **options)
            case Both():
                branches = [self.agent(inner) for inner in part.agents]
                return ParallelAgent(name, agents=branches, merge={"is_good": all, "feedback": max}, **options)
            case Panel(kind="vote"):
                return VoteAgent(name, agent=self.agent(Llm(name=name + "a")), n=3, **options)
            case Panel(kind="race"):
                return RaceAgent(name, agents=[self.agent(Llm(name=name + letter)) for letter in "abc"], **options)
            case Panel():
                talkers = [TextAgent(name + x, description=f"You are {name + x}, on <>.") for x in "ab"]
                return GroupChat(name, agents=talkers, rounds=2, **options)
            case Nested():
                return Flock(name, agents=self.chain(part.steps)).as_agent(**options)

    def retrying(self, part, previous, upcoming):
        """The agent's router, and the modules that turn its attempts down."""
        onwards = DefaultRouter(hand_off=upcoming) if upcoming else None
        match part.retry:
            case "error":
                return TryAgain(part.name, upcoming), [Judge(raises=True)]
            case "condition":
                settings = {
                    "retry_on_failure": True,
                    "retry_agent": previous or None,
                    "success_agent": upcoming or None,
                }
                router = ConditionalRouter(condition_context_key="is_good", expected_bool=True, **settings)
                return router, [Judge(raises=False)]
            case "switch":
                again = ConditionalRouter(condition_context_key="is_good", expected_bool=True, retry_on_failure=True)
                return SwitchRouter(on="is_good", cases={False: again, True: again | onwards if onwards else again}), [
                    Judge(raises=False)
                ]
            case "critic":
                router = FeedbackRetryRouter(retry_agent=part.name)
                return Critic(f"{part.name}_critic", router=router | upcoming if upcoming else router), []
            case "for good":
                return None, [AssertionCheckerModule([lambda result: False])]
            case "feedback" | "always":
                rule = lambda result, inputs, context: part.retry != "always" and is_retry(part.name, context)  # noqa: E731
                router = FeedbackRetryRouter()
                return router | onwards if onwards else router, [AssertionCheckerModule([rule])]
        return onwards, []

    def code(self, part):
        builder = self

        async def work(agent, inputs, wait):
            for action in part.actions:
                await builder.do(action, inputs["item"], agent.context, wait)
            await asyncio.sleep(builder.world.delay()) if wait is awaited else time.sleep(builder.world.delay())
            return {f"done_{part.name}": builder.world.signed(f"done[{inputs['item']} {part.name}")}

        class Plain(FlockAgent):
            def evaluate(self, inputs):
                builder.world.threads.add(threading.current_thread())
                return without_a_loop(work(self, inputs, given))

        class Async(FlockAgent):
            async def evaluate(self, inputs):
                return await work(self, inputs, awaited)

        return Async if part.is_async else Plain

    async def do(self, action, item, context, wait):
        """`wait` gives the result of one of the context's calls, in an `async def` or a plain one."""
        world = self.world
        world.chance()
        match action:
            case Use(site, name, euros):
                await self.use(name, context, wait, item=item, site=site, euros=euros)
            case Confirm(site, euros):
                shown = {"item": item, "site": site, "euros": euros}
                answer = await wait(context.ask(f"Pay {euros} euros?", "approved: bool", inputs=shown))
                if answer["approved"]:
                    await self.use("settle", context, wait, **shown)
            case Stamp(site):
                now = await wait(context.recorded("now", {"site": site, "item": item}, time.time))
                await self.use("pay", context, wait, item=item, site=site, euros=10, ref=str(now))
            case Nap(site):
                world.note("nap", item=item, site=site, time=time.time())
                await wait(context.sleep(3600))
                world.note("woke", item=item, site=site, time=time.time())
                await self.use("pay", context, wait, item=item, site=site, euros=10)
            case Await(site):
                news = await wait(context.wait_for("news", "number: int"))
                world.note("heard", number=news["number"], where=(item, site, context.idempotency_key))
                await self.use("pay", context, wait, item=item, site=site, euros=10)
            case Think(site):
                reply = await wait(context.complete(f"You are {site}, on <{item}>."))
                world.note("told", item=item, site=site, text=reply.text)
            case Call(part, other):
                agent = self.callees.get(part.name) or self.callees.setdefault(part.name, self.agent(part))
                result = await wait(context.call(agent, {"job": "the job", "item": other or item}))
                world.note("told", item=other or item, site=part.name, text=json.dumps(dict(result)))
            case Race(site):
                ended = []
                await self.all([Call(Code(name=site + letter)) for letter in "ab"], item, context, wait, ended)
                await self.use("pay", context, wait, item=item, site=site, euros=10 + ended[0])
            case Together(actions):
                await self.all(actions, item, context, wait, [])
            case Insist(inner):
                try:
                    await self.do(inner, item, context, wait)
                except LimitError:
                    await self.do(inner, item, context, wait)
            case Hurry(inner):
                try:
                    await asyncio.wait_for(self.do(inner, item, context, wait), 0.05)
                except TimeoutError:
                    world.note("gave_up", item=item, site=inner.site)
            case Survive(inner):
                try:
                    await self.do(inner, item, context, wait)
                except FlockError as error:
                    if not isinstance(error, ModelError) and not isinstance(error.__cause__, Outage):
                        raise
                    world.note("gave_up", item=getattr(inner, "item", "") or item, site=_site(inner))
                except Exception:
                    world.note("gave_up", item=item, site=_site(inner))

    async def all(self, actions, item, context, wait, ended):
        async def one(at):
            await self.do(actions[at], item, context, wait)
            ended.append(at)

        if wait is awaited:
            await asyncio.gather(*map(one, range(len(actions))))
        else:
            for at in range(len(actions)):
                await one(at)

    async def use(self, name, context, wait, **arguments):
        item, site = arguments["item"], arguments["site"]
        try:
            text = await wait(context.call_tool(self.tools[name], json.dumps(arguments)))
        except FlockError as error:
            if "A person denied" not in str(error):
                raise
        else:
            self.world.note("told", item=item, site=site, text=text)


def _site(action):
    return action.agent.name if isinstance(action, Call) else action.site


class NoteFailures(FlockModule):
    def __init__(self, world, part):
        super().__init__()
        self.world, self.part = world, part

    async def on_terminate(self, agent, inputs, context, result):
        for failure in result.get(f"failed_{self.part.name}", ()):
            self.world.note("gave_up", item=failure["item"], site=self.part.agent.name)


class Recall(FlockAgent):
    """Reads what the session has kept."""

    input = "job"
    output = "kept: list"

    async def evaluate(self, inputs):
        return {"kept": self.context.get_session_value("receipts", [])}
