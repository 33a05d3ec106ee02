import threading
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator
from support.agents import Py, constant, prompt_of
from support.servers import OpenAIServer, refusal, truncated
from typing_extensions import TypedDict

from flock import (
    PDF,
    AgentError,
    Flock,
    FlockAgent,
    FlockContext,
    FlockFactory,
    FlockModule,
    Image,
    InputError,
    OutputError,
    WiringError,
    agent,
)
from flock.evaluators import DeclarativeEvaluator, Evaluator
from flock.modules import AssertionCheckerModule
from flock.routers import DefaultRouter
from flock.testing import ScriptedModel

FEEDBACK = "flock.assertion_feedback"


class Ticket(BaseModel):
    text: str


class Verdict(BaseModel):
    team: Literal["cards", "payments"]
    urgent: bool


class Queue(BaseModel):
    queue: str


class HTTPTriage(FlockAgent[Ticket, Verdict]):
    """Decide which team handles the ticket."""


class Assign(FlockAgent[Verdict, Queue]):
    async def evaluate(self, inputs: Verdict) -> Queue:
        return Queue(queue=f"{inputs.team}-{'now' if inputs.urgent else 'later'}")


def ask(replies, output="n: int", **options):
    with ScriptedModel(replies) as model:
        return Flock(model=model).run(FlockAgent("a", output=output, **options)), model


def test_subclasses_take_their_name_description_and_fields_from_the_class():
    with OpenAIServer([{"team": "cards", "urgent": True}]) as server:
        flock = Flock(model=server.model(), agents=[HTTPTriage(router=DefaultRouter(hand_off="assign")), Assign()])
        result = flock.run("http_triage", {"text": "My card was stolen"})
    assert (result.queue, result["queue"], result.run.path) == ("cards-now", "cards-now", ["http_triage", "assign"])
    (request,) = server.requests
    assert list(request["response_format"]["json_schema"]["schema"]["properties"]) == ["team", "urgent"]
    assert "Decide which team" in prompt_of(request) and "My card was stolen" in prompt_of(request)


def test_the_factory_passes_on_sampling_settings():
    with OpenAIServer([{"summary": "Short."}]) as server:
        writer = FlockFactory.create_default_agent(name="w", input="topic", output="summary", temperature=0.2)
        assert Flock(model=server.model()).run(writer, {"topic": "bees"}).summary == "Short."
    assert server.requests[0]["temperature"] == 0.2


class Counts(TypedDict):
    words: int
    letters: int


def test_the_decorator_reads_type_hints():
    @agent
    def shout(text: str, times: int = 2) -> str:
        return text.upper() * times

    @agent(output="who")
    async def user(context: FlockContext) -> str:
        return context.deps

    @agent
    def count(text: str) -> Counts:
        return {"words": len(text.split()), "letters": len(text)}

    @agent(name="queue")
    def assign(verdict: Verdict) -> Queue:
        return Queue(queue=verdict.team)

    flock = Flock(agents=[shout, user, count, assign], deps="ada")
    assert flock.run("shout", {"text": "a"}) == {"shout": "AA"}
    assert flock.run("user") == {"who": "ada"}
    assert flock.run("count", {"text": "a b"}) == {"words": 2, "letters": 3}
    assert flock.run("queue", Verdict(team="cards", urgent=False)) == {"queue": "cards"}
    assert shout("b", 1) == "B"
    with pytest.raises(WiringError, match="does not say what it returns"):
        agent(lambda text: text)


def test_a_plain_def_runs_in_a_thread_and_an_async_def_on_the_loop():
    threads = {}

    @agent(router=DefaultRouter(hand_off="on_loop"))
    def in_thread() -> None:
        threads["plain"] = threading.current_thread().name

    @agent
    async def on_loop() -> None:
        threads["async"] = threading.current_thread().name

    Flock(agents=[in_thread, on_loop]).run()
    assert threads["async"] == "flock-loop" != threads["plain"]


def test_inputs_are_the_latest_value_or_a_named_agents_output():
    first = constant("first", router=DefaultRouter(hand_off="second"), x=1, empty="")
    second = constant("second", router=DefaultRouter(hand_off="last"), x=2)
    last = Py("last", "x, first.x, empty: str, maybe: int | None, n: int = 7", "seen", lambda i: {"seen": i})
    seen = Flock(agents=[first, second, last]).run().seen
    assert seen == {"x": 2, "first.x": 1, "empty": "", "maybe": None, "n": 7}


@pytest.mark.parametrize("check", [True, False])
def test_a_missing_input_names_the_agent_the_field_and_the_nearest(check):
    with pytest.raises(InputError, match=r"'a'.*'topic'.*'topik'"):
        Flock(agents=[Py("a", "topic")], check=check).run("a", {"topik": 1})


def test_invalid_inputs_and_outputs_raise_with_the_partial_run():
    first = constant("first", router=DefaultRouter(hand_off="second"), n="many")
    with pytest.raises(InputError, match=r"'second'.*n: .*'many'") as raised:
        Flock(agents=[first, Py("second", "n: int")]).run()
    assert (raised.value.run.status, raised.value.run.path, raised.value.run.state) == (
        "failed",
        ["first"],
        {"n": "many"},
    )
    for returned in ({"n": "many"}, {}, None, 3):
        with pytest.raises(OutputError, match="'a'"):
            Flock().run(Py("a", output="n: int", work=lambda _, returned=returned: returned))


def test_an_exception_in_an_agent_is_named_and_chained():
    with pytest.raises(AgentError, match="'a' raised ZeroDivisionError") as raised:
        Flock().run(Py("a", work=lambda _: 1 / 0))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_an_undeclared_output_is_dropped_with_a_warning():
    with pytest.warns(UserWarning, match="extra"):
        assert Flock().run(constant("a", "n", n=1, extra=2)) == {"n": 1}


def test_outputs_may_be_called_items_or_keys():
    result = Flock().run(constant("a", items=[1], keys="k"))
    assert (result.items, result["items"], result.keys, len(result)) == ([1], [1], "k", 2)
    with pytest.raises(AttributeError, match="'items'"):
        _ = result.itms


def test_output_fills_a_class_from_the_whole_state_and_is_checked_first():
    class Both(BaseModel):
        team: str
        queue: str
        first_team: str = Field(alias="http_triage.team")

    class Unmet(BaseModel):
        colour: str

    with ScriptedModel([{"team": "cards", "urgent": False}]) as model:
        flock = Flock(model=model, agents=[HTTPTriage(router=DefaultRouter(hand_off=Assign()))])
        with pytest.raises(WiringError, match="colour"):
            flock.run(input={"text": "x"}, output=Unmet)
        both = flock.run(input={"text": "x"}, output=Both)
    assert (both.team, both.queue, both.first_team) == ("cards", "cards-later", "cards")


def test_validators_run_once_on_a_models_reply():
    class Tagged(BaseModel):
        tag: str

        @field_validator("tag")
        @classmethod
        def prefix(cls, tag):
            return f"#{tag}"

    assert ask([{"tag": "a"}], Tagged)[0].tag == "#a"


def test_an_agent_with_no_output_makes_no_call():
    assert ask([], output=None)[0].run.usage.calls == 0


def test_an_invalid_reply_is_asked_again_with_the_error():
    result, model = ask([{"n": "many"}, "no JSON here", {"n": 3}])
    assert (result.n, result.run.usage.calls) == (3, 3)
    assert "valid integer" in model.requests[1].messages[-1]["content"]


def test_asking_again_is_bounded():
    with pytest.raises(OutputError, match=r"2 attempt.*n: Field required.*\{\}") as raised:
        ask([{}, {}], evaluator=DeclarativeEvaluator(max_retries=1))
    assert raised.value.run.usage.calls == 2


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ('```json\n{"label": "a"}\n```', "a"),
        ('```\n{"label": "```py\\nx\\n```"}\n```', "```py\nx\n```"),
        ('{"label": "<think>x</think> ```"}', "<think>x</think> ```"),
        ('```json\n{"label": "</think>"}\n```', "</think>"),
        ('<think></think>{"label": "a"}', "a"),
        ('<think>{"label": "draft"}</think>\n```json\n{"label": "a"}\n```', "a"),
        ('Maybe {"label": "draft"}</think>{"label": "a"}', "a"),
        ('Here it is: {"label": "a"}', "a"),
    ],
)
def test_only_the_wrapper_around_a_reply_is_removed(reply, label):
    assert ask([reply], "label")[0].label == label


def test_a_draft_in_unfinished_reasoning_is_never_the_answer():
    assert ask(['<think>{"n": 0}', {"n": 1}])[0].n == 1


@pytest.mark.parametrize(
    ("replies", "message"),
    [([truncated('{"n": 1')], "max_tokens"), ([refusal("I will not.")], "I will not."), ([None, "", " "], "empty")],
)
def test_an_unusable_reply_is_an_error_and_still_counted(replies, message):
    with OpenAIServer(replies) as server, pytest.raises(OutputError, match=message) as raised:
        Flock(model=server.model()).run(FlockAgent("a", output="n: int"))
    assert raised.value.run.usage.calls == len(server.requests) == len(replies)


def test_braces_stay_text():
    model = ScriptedModel([{"n": 1}])
    writer = FlockAgent(
        "a", description='Greet {name}, as {"ok": true} or {other}.', input="name, note", output="n: int"
    )
    Flock(model=model).run(writer, {"name": "{note}", "note": "a lone {"})
    assert 'Greet {note}, as {"ok": true} or {other}.' in prompt_of(model.requests[0])
    assert "a lone {" in prompt_of(model.requests[0])


def test_images_and_pdfs_are_attached(tmp_path):
    (path := tmp_path / "order.pdf").write_bytes(b"%PDF-1.4")
    reader = FlockAgent("a", input="photos: list[Image], order: PDF", output="n: int")
    with OpenAIServer([{"n": 1}]) as server:
        Flock(model=server.model()).run(reader, {"photos": [b"\x89PNG", "https://example.com/a.png"], "order": path})
    _, photo, linked, order = server.requests[0]["messages"][-1]["content"]
    assert photo["image_url"]["url"] == "data:image/png;base64,iVBORw=="
    assert linked["image_url"]["url"] == "https://example.com/a.png"
    assert order["file"] == {"filename": "order.pdf", "file_data": "data:application/pdf;base64,JVBERi0xLjQ="}
    with pytest.raises(InputError, match="from_file"):
        Flock().run(reader, {"photos": [], "order": str(path)})
    with pytest.raises(ValueError, match="not a PNG"):
        Image.from_file(path)
    assert PDF.from_file(path).data == b"%PDF-1.4"


def test_an_evaluator_can_be_replaced():
    class Plain(Evaluator):
        def evaluate(self, agent, inputs, context):
            return {"text": context.complete(agent.description).text}

    result, _ = ask(["Hello."], "text", evaluator=Plain(), description="Say hello.")
    assert (result.text, result.run.usage.calls) == ("Hello.", 1)


def test_module_hooks_run_in_order_and_may_change_inputs_and_result():
    calls = []

    class Spy(FlockModule):
        def on_initialize(self, agent, inputs, context):
            calls.append("initialize")

        async def on_pre_evaluate(self, agent, inputs, context):
            return {"n": str(inputs["n"] * 10)}

        async def on_post_evaluate(self, agent, inputs, context, result):
            return {"m": result["m"] + 1}

        def on_terminate(self, agent, inputs, context, result):
            calls.append(result)

        def on_error(self, agent, inputs, context, error):
            calls.append(type(error))

    flock = Flock(agents=[Py("a", "n: int", "m: int", lambda i: {"m": 100 // i["n"]}, modules=[Spy()])])
    assert flock.run("a", {"n": 2}).m == 6
    with pytest.raises(AgentError):
        flock.run("a", {"n": 0})
    assert calls == ["initialize", {"m": 6}, "initialize", ZeroDivisionError]


class Small(BaseModel):
    n: int = Field(lt=3)


def is_even(result):
    """n must be even."""
    return result["n"] % 2 == 0


@pytest.mark.parametrize(
    ("rule", "feedback"),
    [
        (is_even, "n must be even."),
        (lambda result, inputs: (result["n"] < inputs["most"], "Too big."), "Too big."),
        (lambda result: "Not five.", "Not five."),
        (Small, "n: Input should be less than 3 (got 5)"),
        ("It is small.", "It is small. (5 is large)"),
        (lambda result: True, None),
        (lambda result: None, None),
    ],
)
def test_assertions_write_feedback_and_clear_it(rule, feedback):
    judge = ScriptedModel([{"passed": False, "reason": "5 is large"}])
    checked = Py("a", "most", "n", lambda _: {"n": 5}, modules=[AssertionCheckerModule([rule])])
    state = Flock(model=judge).run(checked, {"most": 4, FEEDBACK: "stale"}).run.state
    assert state.get(FEEDBACK) == feedback


def test_a_scripted_model_objects_to_extra_calls_and_unused_replies():
    with pytest.raises(AssertionError, match="no reply for call 1"):
        ask([])
    with pytest.raises(AssertionError, match="unused"):
        ask([{"n": 1}, {"n": 2}])
