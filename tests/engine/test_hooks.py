"""`around_model`, `around_tool` and models made of models, written as another package would."""

from dataclasses import replace

import pytest
from support.agents import choice, constant, prompt_of

from flock import (
    AgentError,
    Flock,
    FlockAgent,
    FlockContext,
    FlockModule,
    Guard,
    GuardError,
    LimitError,
    Limits,
    Reply,
    WiringError,
    events,
    tool,
)
from flock.agents import MapAgent, TextAgent
from flock.extend import CompositeModel
from flock.routers import LLMRouter
from flock.testing import ScriptedModel, tool_call


class Log(FlockModule):
    def __init__(self, name, seen):
        self.name, self.seen = name, seen

    async def around_model(self, request, proceed, context):
        self.seen.append((self.name, context.agent.name, "model"))
        return await proceed(request)

    def around_tool(self, call, proceed, context):
        self.seen.append((self.name, call.name, call.arguments))
        return proceed(call)


class Redact(FlockModule):
    async def around_model(self, request, proceed, context):
        messages = [
            m | {"content": m["content"] and m["content"].replace("ann", "someone").replace("bob", "someone")}
            for m in request.messages
        ]
        return await proceed(replace(request, messages=messages))


class Cap(FlockModule):
    async def around_tool(self, call, proceed, context):
        return await proceed(replace(call, arguments={"amount": min(call.arguments["amount"], 200)}))


def refunds(paid):
    @tool(approval=lambda amount: amount > 100)
    def refund(amount: int) -> str:
        paid.append(amount)
        return "done"

    return refund


def test_the_flocks_modules_are_outermost_and_wrap_routers_fan_outs_and_nested_flocks():
    seen = []
    inner = Flock("inner", agents=[FlockAgent("work", input="item", output="n", tools=[refunds([])])])
    each = MapAgent(
        "each", agent=inner, router=LLMRouter(candidates=[constant("end", n=1)]), modules=[Log("own", seen)]
    )
    model = ScriptedModel([tool_call("refund", amount="5"), {"n": "1"}, choice("end")])
    Flock(model=model, agents=[each], modules=[Log("all", seen)]).run(input={"items": [1]})
    assert seen == [
        *[("all", "work", "model"), ("all", "refund", {"amount": 5}), ("all", "work", "model")],
        *[("all", "each", "model"), ("own", "each", "model")],
    ]


def test_the_record_and_the_cache_see_the_changed_request_and_hooks_run_on_a_hit():
    seen, model = [], ScriptedModel(["Hello."])
    flock = Flock(model=model, agents=[TextAgent("bot")], modules=[Log("log", seen), Redact()], cache=True)
    first, second = (flock.run(input={"message": f"I am {name}"}).run.steps[0] for name in ("ann", "bob"))
    assert prompt_of(first.effects[0].request) == prompt_of(model.requests[0]) == "I am someone"
    assert second.reused and len(seen) == 2


def test_approval_sees_the_changed_call_and_a_hook_that_runs_again_repeats_nothing(journal):
    paid, seen = [], []
    model = ScriptedModel([tool_call("refund", amount=50), tool_call("refund", amount=900), "Done."])
    bot = TextAgent("bot", tools=[refunds(paid)], modules=[Log("log", seen), Cap()])
    flock = Flock(model=model, agents=[bot], journal=journal)
    run = flock.run(input={"message": "Refund"}).run
    assert (run.pending[0].inputs, paid) == ({"amount": 200}, [50])
    assert flock.resume(run.id, True).reply == "Done." and paid == [50, 200]
    assert seen.count(("log", "refund", {"amount": 50})) == 2


def test_a_hook_picks_a_model_answers_by_itself_or_asks_twice_within_the_budget():
    big = ScriptedModel(lambda request: "big", name="big")

    class Pick(FlockModule):
        async def around_model(self, request, proceed, context):
            if "ping" in prompt_of(request):
                return Reply("pong")
            await proceed(request)
            return await proceed(replace(request, model=big))

    flock = Flock(model=ScriptedModel(lambda request: "small"), agents=[TextAgent("bot", modules=[Pick()])])
    assert (result := flock.run(input={"message": "ping"})).reply == "pong" and result.run.usage.calls == 0
    assert [effect.name for effect in flock.run(input={"message": "hi"}).run.steps[0].effects] == ["scripted", "big"]
    texts = [
        getattr(e, "text", "|")
        for e in flock.stream(input={"message": "hi"})
        if isinstance(e, events.TextDelta | events.Discarded)
    ]
    assert texts == ["big"] and flock.check().max_calls is None
    with pytest.raises(LimitError):
        flock.run(input={"message": "hi"}, limits=Limits(max_calls=1))


def test_a_hook_that_forgets_to_return_is_named():
    class Forgetful(FlockModule):
        async def around_model(self, request, proceed, context):
            await proceed(request)

    with pytest.raises(AgentError, match=r"Forgetful\.around_model returned None"):
        Flock(model=ScriptedModel(["a"]), agents=[TextAgent("bot")], modules=[Forgetful()]).run(input={"message": "a"})
    with pytest.raises(WiringError, match="Expected a module"):
        Flock(modules=[Forgetful])


class Tally(CompositeModel):
    name = "tally"

    def __init__(self, *models):
        self._models = models

    @property
    def models(self):
        return self._models

    async def respond(self, request, ask, context):
        replies = [await ask(replace(request, model=model)) for model in self.models]
        await context.store.put("tally", context.idempotency_key, [context.agent.name, context.asker])
        return replies[-1]


async def test_a_model_made_of_models_knows_who_asks_and_its_calls_are_recorded_and_counted():
    class Reader(FlockAgent):
        output = "askers"

        async def evaluate(self, inputs):
            return {"askers": [value for _, _, value in await self.context.store.read("tally")]}

    models = [ScriptedModel([choice("reader")]) for _ in range(2)]
    front = FlockAgent("front", router=LLMRouter(candidates=[Reader()], model=Tally(*models)))
    result = await (flock := Flock(agents=[front])).run_async()
    assert result.askers == [["front", "router"]] and result.run.usage.calls == 2
    assert flock.check().max_calls is None or flock.check().max_calls >= 6


def test_instructions_are_added_afresh_and_are_text_and_not_a_template():
    def instructions(context: FlockContext[str]) -> str:
        return f"The customer is {context.deps}."

    model = ScriptedModel(lambda request: "Hi")
    flock = Flock(
        model=model, agents=[TextAgent("bot", description="Greet {message}.", instructions=instructions)], cache=True
    )
    for customer in ("{message}", "Bo", "Bo"):
        flock.run(input={"message": "them"}, deps=customer)
    assert [r.messages[0]["content"] for r in model.requests] == [
        f"Greet them.\n\nThe customer is {c}." for c in ("{message}", "Bo")
    ]


def test_assigned_settings_hold_from_the_next_run():
    model, seen = ScriptedModel(lambda request: "The secret is 42."), []

    class Watch(FlockModule):
        def on_initialize(self, agent, inputs, context):
            seen.append(context.deps)

    flock = Flock(model=model, agents=[desk := TextAgent("desk")])
    flock.run(input={"message": "Hi."})
    flock.modules, flock.deps_for, desk.instructions = [Watch()], lambda owner, input: "made", "Be brief."
    flock.run(input={"message": "Hi."})
    assert seen == ["made"] and ["Be brief." in prompt_of(request) for request in model.requests] == [False, True]
    flock.guards = [Guard(output=lambda outputs: "secret" not in outputs["reply"])]
    heard = []
    with pytest.raises(GuardError):
        heard.extend(flock.stream(input={"message": "Hi."}))
    assert "secret" not in repr(heard)
    for holder, name in ((flock, "guards"), (flock, "modules"), (flock, "deps_for"), (desk, "instructions")):
        with pytest.raises(WiringError):
            setattr(holder, name, 7)


def _in_german(context):
    return "Answer in German."


@pytest.mark.parametrize("given", ["Answer in German.", _in_german, lambda self, context: "Answer in German."])
def test_instructions_may_stand_in_a_class_body(given):
    class Desk(FlockAgent):
        output, instructions = "reply", given

    Flock(model=(model := ScriptedModel([{"reply": "Ja."}])), agents=[Desk()]).run()
    assert "German" in prompt_of(model.requests[0])
