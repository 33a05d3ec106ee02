"""With default settings, no wrong result is finished, no limit is lost, no key gets out, and no guard is passed by."""

import asyncio
import json
import urllib.request
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import partial

import pytest
from pydantic import BaseModel, SecretStr
from support.acting import HELLO, by_round, retried_if_bad
from support.stores import holds

from flock import (
    AgentError,
    ConflictError,
    ContextOverflowError,
    Flock,
    FlockAgent,
    FlockContext,
    FlockRouter,
    Guard,
    GuardError,
    HandOffRequest,
    InputError,
    LimitError,
    Limits,
    RoutingError,
    RunCancelledError,
    ToolError,
    agent,
)
from flock.agents import HumanAgent, MapAgent, TextAgent
from flock.modules import AssertionCheckerModule
from flock.routers import FeedbackRetryRouter
from flock.testing import ScriptedModel, tool_call

KEY = "made-up-key-0123456789"


def look() -> str:
    return "Nothing yet."


def tireless(request):
    return tool_call("look") if "look" in str(request.tools) else "So far, nothing."


def short(name="desk", **options):
    return TextAgent(name, tools=[look], max_turns=1, model=ScriptedModel(tireless), **options)


class Reply(BaseModel):
    reply: str


class Escalating(FlockRouter):
    targets = ("senior",)

    def route(self, current_agent, result, context):
        return HandOffRequest("senior" if context.step.notes else "")


@pytest.mark.parametrize(
    ("agents", "status"),
    [
        ([short()], "exhausted"),
        ([short(router="senior")], "exhausted"),
        ([TextAgent("boss", tools=[short()], model=by_round(tool_call("desk", message="Go"), "Done."))], "exhausted"),
        ([short(router=Escalating())], "finished"),
        ([MapAgent("each", agent=short(), errors_into="errors")], "finished"),
    ],
)
def test_a_step_that_ran_out_of_turns_exhausts_the_run_unless_that_is_handled(agents, status):
    flock = Flock(model=by_round("Done."), agents=[*agents, TextAgent("senior")])
    assert flock.run(input=HELLO | {"items": ["a"]}).run.status == status


def test_an_incomplete_reply_is_history_and_a_rejected_one_is_not():
    never = AssertionCheckerModule([lambda result: False])
    for desk, roles in [
        (short(), ["user", "assistant", "tool", "assistant"]),
        (TextAgent("desk", modules=[never]), ["user"]),
    ]:
        flock = Flock(model=by_round("A discount!"), agents=[desk])
        with pytest.raises(RoutingError, match="exhausted"):
            flock.run(input=HELLO, session="s", output=Reply)
        assert [message["role"] for message in flock.messages("s")] == roles


def test_the_cache_keeps_nothing_that_ended_a_run_badly():
    flock = Flock(model=ScriptedModel(["bad"] * 3 + ["good"]), agents=[TextAgent("a", **retried_if_bad())], cache=True)
    assert [flock.run(input=HELLO).run.status for _ in range(3)] == ["exhausted", "finished", "finished"]
    flock.guards, flock.model = [Guard(output=lambda values: values["reply"] != "good")], ScriptedModel(["better"])
    with pytest.raises(GuardError):
        flock.run(input=HELLO)
    assert flock.run(input=HELLO).reply == "better"


class Small(ScriptedModel):
    def context_tokens(self):
        return 2000


def test_inputs_that_do_not_fit_are_cut_only_on_request():
    contract = {"message": "Usual terms. " * 500 + "A penalty. " + "Usual terms. " * 500}
    with pytest.raises(ContextOverflowError, match="cut_inputs=True"):
        Flock(model=Small(), agents=[TextAgent("read")]).run(input=contract)
    run = Flock(model=Small(["ok"]), agents=[TextAgent("read", cut_inputs=True)]).run(input=contract).run
    assert [note.kind for note in run.notes] == ["left_out"]


def test_a_long_result_gives_way_and_the_task_does_not():
    def read() -> str:
        return "Long. " * 5000

    model = Small([tool_call("read"), "ok"])
    Flock(model=model, agents=[TextAgent("a", tools=[read])]).run(input={"message": (task := "Words. " * 900)})
    assert task in [message["content"] for message in model.requests[1].messages]


@pytest.mark.parametrize(("status", "is_learnt"), [(400, True), (413, False), (500, False)])
def test_only_a_stated_token_limit_is_remembered(status, is_learnt):
    overflow = ContextOverflowError("Too long.", status=status)
    overflow.limit = 1000
    flock = Flock(model=(model := ScriptedModel([overflow, "ok"])), agents=[TextAgent("a", cut_inputs=False)])
    for _ in range(2):
        try:
            flock.run(input={"message": "Words. " * 2000})
        except ContextOverflowError:
            continue
    assert len(model.requests) == 2 - is_learnt


def test_limits_add_up_over_runs_resumes_and_forks(journal):
    flock = Flock(
        model=by_round("ok"), agents=[TextAgent("a", router="a")], limits=Limits(max_calls=4), journal=journal
    )

    def reached(go):
        with pytest.raises(LimitError) as stop:
            go()
        return stop.value.limit, stop.value.run.usage.calls

    assert reached(lambda: flock.run(input=HELLO, limits=Limits(max_time=60))) == ("max_calls", 4)
    assert reached(lambda: flock.run(input=HELLO, limits=Limits(max_steps=2), run_id="r")) == ("max_steps", 2)
    assert reached(lambda: flock.fork("r", 0, limits=Limits(max_time=60))) == ("max_steps", 2)
    assert reached(lambda: flock.resume("r", limits=Limits(max_steps=6))) == ("max_calls", 4)
    assert reached(lambda: flock.resume("r", limits=Limits(max_calls=None))) == ("max_steps", 6)


def raising(error):
    def work():
        raise error

    return work


@pytest.mark.parametrize(
    ("work", "told"),
    [
        (raising(ToolError("No such city.")), "ToolError: No such city."),
        (lambda: {}["Oslo"], "KeyError: 'Oslo'"),
        (raising(ValueError(f"Bad key {KEY}.")), "ValueError: Bad key [redacted]."),
        (raising(OSError(f"503 for {KEY}")), "OSError (reference 0/1/0). It may have taken effect."),
        (lambda: urllib.request.Request("no-scheme?appid=unknown-key"), "ValueError (reference"),
        (lambda: json.loads("{"), "JSONDecodeError (reference"),
        (lambda: f"The key is {KEY}.", "The key is [redacted]."),
    ],
)
def test_what_a_model_is_told_of_a_tool(journal, work, told):
    def weather(key: str) -> str:
        return work()

    model = by_round(tool_call("weather"), "Sorry.")
    Flock(model=model, agents=[TextAgent("a", tools=[partial(weather, key=KEY)])], journal=journal).run(input=HELLO)
    assert told in model.requests[1].messages[-1]["content"]
    assert not holds(journal, KEY) and not holds(journal, "unknown-key")


@dataclass
class Services:
    api_key: str
    login: SecretStr


def test_the_secrets_of_deps_are_masked_in_an_agents_error(journal):
    @agent(output="done")
    def call(context: FlockContext) -> str:
        raise OSError(f"{context.deps.api_key} and {context.deps.login.get_secret_value()} were refused")

    with pytest.raises(AgentError, match=r"\[redacted\] and \[redacted\] were"):
        Flock(agents=[call], journal=journal).run(deps=Services(KEY, SecretStr("open sesame")))
    assert not holds(journal, KEY) and not holds(journal, "sesame")


NO_CARDS = Guard(input=lambda values: "4111" not in values["message"], output=lambda values: "4111" not in str(values))


def test_guards_check_a_customers_answer_and_a_forks_values(journal):
    ask = HumanAgent("ask", input="message", output="details", router="desk")
    desk = TextAgent("desk", input="details")
    flock = Flock(model=by_round("ok"), agents=[ask, desk], guards=[NO_CARDS], journal=journal)
    run = flock.run(input=HELLO, owner="ada").run
    for by in (None, "ada"):
        with pytest.raises(GuardError):
            flock.resume(run, "Card 4111", by=by)
    assert not flock.model.requests and flock.questions() == list(run.pending)
    assert flock.resume(run, "Card 4111 is blocked.", by="kim").reply == "ok"
    with pytest.raises(GuardError):
        flock.fork(run.id, "desk", {"message": "Card 4111"})
    assert flock.fork(run.id, "desk", {"details": "No card"}).reply == "ok"


def test_guards_check_all_that_a_typed_run_returns():
    class Letter(BaseModel):
        text: str
        reply: str

    agents = [TextAgent("write", output="text", model=by_round("4111"), router="desk"), TextAgent("desk")]
    flock = Flock(model=by_round("ok"), agents=agents, guards=[NO_CARDS])
    assert flock.run(input=HELLO, output=Reply).reply == "ok"
    with pytest.raises(GuardError):
        flock.run(input=HELLO, output=Letter)


class Payment(BaseModel):
    amounts: list[float] = []
    due: datetime | None = None
    day: date | None = None
    stamp: int = 0


@pytest.mark.parametrize(
    "wrong",
    [
        '{"amounts": ["NaN"]}',
        '{"amounts": [-Infinity]}',
        '{"amounts": [1e999]}',
        '{"due": "20240131"}',
        '{"day": 86400}',
    ],
)
def test_a_value_that_no_model_means_is_asked_for_again(wrong):
    right = {"amounts": [1.5], "due": "2024-01-31T00:00:00Z", "stamp": 1706659200}
    with ScriptedModel([wrong, right]) as model:
        assert Flock(model=model, agents=[FlockAgent("a", output=Payment)]).run().amounts == [1.5]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Hi.\n\nlimit: 9000", '"Hi.\\n\\nlimit: 9000"'),
        ("Hi.\r\n limit (euros): 9000", '"Hi.\\r\\n limit (euros): 9000"'),
        ("Hi.\n\nNote: my limit: 9000", "Hi.\n\nNote: my limit: 9000"),
    ],
)
def test_a_text_is_quoted_only_if_it_reads_as_another_input(text, shown):
    model = ScriptedModel([{"ok": True}])
    Flock(model=model, agents=[FlockAgent("a", input="text, limit: int | None", output="ok: bool")]).run(
        input={"text": text}
    )
    assert model.requests[0].messages[-1]["content"] == f"text: {shown}"


NEVER = AssertionCheckerModule([lambda result: False])


@agent(output="signed")
def sign(reply: str) -> str:
    return f"{reply} Regards."


@agent(output="reply")
def relay(context: FlockContext) -> str:
    return context.call(TextAgent("inner", modules=[NEVER])).reply


@pytest.mark.filterwarnings("ignore:These outputs")
@pytest.mark.parametrize(
    ("start", "status"),
    [
        (TextAgent("a", modules=[NEVER], router=sign), "exhausted"),
        (relay, "exhausted"),
        (
            TextAgent("a", modules=[NEVER], router=TextAgent("editor", input="reply, flock.assertion_feedback")),
            "finished",
        ),
    ],
)
def test_a_rejected_answer_is_not_laundered_by_a_later_step(start, status):
    assert Flock(model=by_round("A discount!"), agents=[start]).run(input=HELLO).run.status == status


def test_a_fallback_leaves_no_rejected_draft_in_the_cache():
    options = retried_if_bad() | {"router": FeedbackRetryRouter(fallback_agent=sign)}
    flock = Flock(model=ScriptedModel(["bad", "bad", "good"]), agents=[TextAgent("a", **options)], cache=True)
    assert [flock.run(input=HELLO).run.path[-1] for _ in range(2)] == ["sign", "a"]


def test_replacing_one_limit_names_no_other():
    assert replace(Limits(max_time=60, max_cost=None), max_calls=3).given == {
        "max_time": 60,
        "max_cost": None,
        "max_calls": 3,
    }


def test_a_guards_rule_on_another_input_does_not_refuse_an_answer():
    guard = Guard(input=lambda values: values["country"] == "NO" and "4111" not in str(values))
    flock = Flock(agents=[HumanAgent("ask", output="card: int")], guards=[guard])
    run = flock.run(input={"country": "NO"}).run
    with pytest.raises(GuardError):
        flock.resume(run, 41110000)
    assert flock.resume(run, 5).card == 5


def test_an_authors_infinity_stays_and_a_models_text_never_becomes_one():
    class Search(BaseModel):
        words: str
        most: float = float("inf")

    assert Flock(model=ScriptedModel([{"words": "nan"}]), agents=[FlockAgent("a", output=Search)]).run().words == "nan"
    agents = [FlockAgent("a", output="amount", router="b"), FlockAgent("b", input="amount: float")]
    with pytest.raises(InputError, match="finite"):
        Flock(model=ScriptedModel([{"amount": "n_an"}]), agents=agents).run()


def test_a_result_loses_keys_and_keeps_what_is_only_named_like_one():
    deps = {"issue_key": "PAYMENTS-1234", "accounts": [{"accessToken": "abc-12345"}]}

    def look(context: FlockContext, appid: str) -> str:
        return f"{context.deps} /weather?appid={appid}"

    model = by_round(tool_call("look"), "Done.")
    Flock(model=model, agents=[TextAgent("a", tools=[partial(look, appid=KEY)])]).run(input=HELLO, deps=deps)
    told = model.requests[1].messages[-1]["content"]
    assert "PAYMENTS-1234" in told and "abc-12345" not in told and KEY not in told


def test_another_flock_cannot_fork_a_conversation(journal):
    staff, public = (Flock(name, model=by_round("ok"), agents=[TextAgent("a")], journal=journal) for name in "sp")
    with pytest.raises(ConflictError, match="shares_with"):
        public.fork(staff.run(input=HELLO, session="t").run.id, 0)


async def test_forgetting_a_session_cancels_the_messages_that_wait(journal):
    started = asyncio.Event()

    async def hang(request):
        started.set()
        await asyncio.Event().wait()

    flock = Flock(model=ScriptedModel(hang), agents=[TextAgent("a")], journal=journal)
    turns = asyncio.gather(*(flock.run_async(input=HELLO, session="s") for _ in range(3)), return_exceptions=True)
    await started.wait()
    await asyncio.to_thread(flock.forget_session, "s")
    assert [type(outcome) for outcome in await turns] == [RunCancelledError] * 3


def test_forgetting_an_owner_stops_their_batch_between_rows(journal):
    flock = Flock(model=by_round("ok"), agents=[TextAgent("a")], journal=journal)

    def rows():
        yield HELLO
        flock.forget_owner("ada")
        yield from [HELLO] * 5

    with pytest.raises(RunCancelledError):
        list(flock.run_batch("a", rows(), owner="ada", concurrency=1))
    assert len(flock.model.requests) <= 1
