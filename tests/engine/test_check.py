import contextlib
import random

import pytest
from pydantic import BaseModel, field_validator
from support.agents import choice, constant

from flock import (
    Flock,
    FlockAgent,
    FlockContext,
    FlockModule,
    FlockRouter,
    HandOffRequest,
    InputError,
    LimitError,
    Limits,
    WiringError,
    agent,
)
from flock.agents import MapAgent, ParallelAgent
from flock.engine.run.context import current_context
from flock.routers import (
    AgentRouter,
    ConditionalRouter,
    DefaultRouter,
    FeedbackRetryRouter,
    IterativeListGeneratorRouter,
    LLMRouter,
)
from flock.testing import ScriptedModel, tool_call


def to(name):
    return DefaultRouter(hand_off=name)


def check(*agents, given=(), **options):
    return Flock(agents=agents, **options).check(agents[0].name, given)


def kinds(findings):
    return [finding.kind for finding in findings]


def test_an_unknown_target_is_found_before_any_agent_runs():
    flock = Flock(model=ScriptedModel([]), agents=[FlockAgent("a", output="n", router=to("editr")), constant("editor")])
    with pytest.raises(WiringError, match="Did you mean 'editor'") as raised:
        flock.run()
    assert raised.value.run is None


def test_a_missing_input_comes_with_the_path_that_lacks_it():
    split = ConditionalRouter(
        condition_context_key="ok", expected_bool=True, success_agent="long", failure_agent="short"
    )
    report = check(
        FlockAgent("start", output="ok: bool", router=split),
        FlockAgent("long", output="draft", router=to("print")),
        FlockAgent("short", router=to("print")),
        FlockAgent("print", input="draft, start.ok, note: str | None, copies: int = 1"),
    )
    (problem,) = report.problems
    assert (problem.field, problem.path, report.warnings) == ("draft", ["start", "short", "print"], [])
    assert "start → short → print" in problem


class Address(BaseModel):
    town: str


class Other(BaseModel):
    town: str


class HasAddress(BaseModel):
    v: Address


class HasOther(BaseModel):
    v: Other


class Splits(BaseModel):
    v: list[str]

    @field_validator("v", mode="before")
    @classmethod
    def split(cls, text):
        return text.split()


@pytest.mark.parametrize(
    ("given", "wanted", "verdict"),
    [
        ("v: int", "v: float", "fine"),
        ("v: int", "v", "fine"),
        ("v: Literal['a']", "v: str", "fine"),
        ("v: list[int]", "v: set[int] | None", "fine"),
        (HasAddress, HasAddress, "fine"),
        ("v", "v: int", "warning"),
        ("v: str | None", "v: str", "warning"),
        ("v: list[str]", "v: list[int]", "warning"),
        ("v: Literal['a', 'b']", "v: Literal['a']", "warning"),
        ("v: dict", HasAddress, "warning"),
        ("v: str", Splits, "warning"),
        ("v: int", "v: str", "problem"),
        ("v: list[str]", "v: str", "problem"),
        ("v", "v: list[str]", "problem"),
        ("v: Literal['a']", "v: Literal['b']", "problem"),
        ("v: list[dict]", "v: list[int]", "problem"),
        (HasAddress, HasOther, "problem"),
    ],
)
def test_types_are_compared(given, wanted, verdict):
    report = check(FlockAgent("a", output=given, router=to("b")), FlockAgent("b", input=wanted))
    expected = {"fine": ([], []), "warning": ([], ["type"]), "problem": (["type"], [])}[verdict]
    assert (kinds(report.problems), kinds(report.warnings)) == expected


@pytest.mark.parametrize(
    ("output", "condition", "problems"),
    [
        ("v: Literal['PASS', 'FAIL']", {"expected_string": "PAS"}, ["condition"]),
        ("v: Literal['PASS', 'FAIL']", {"expected_string": "pass"}, []),
        ("v: Literal['PASS', 'FAIL']", {"expected_string": "pass", "ignore_case": False}, ["condition"]),
        ("v: Literal[1, 2]", {"expected_number": 2, "number_mode": ">"}, ["condition"]),
        ("v: int", {"min_items": 1}, ["condition"]),
        ("v: int", {"expected_type_name": "str"}, ["condition"]),
        ("v: list[int]", {"expected_string": "x"}, ["condition"]),
        ("v", {"expected_number": 7}, []),
        ("v", {"expected_bool": True}, []),
        ("w", {"expected_bool": True}, ["condition"]),
        ("w", {"check_exists": True}, []),
    ],
)
def test_conditions_are_checked(output, condition, problems):
    router = ConditionalRouter(condition_context_key="v", **condition)
    assert kinds(check(FlockAgent("a", output=output, router=router)).problems) == problems


def test_a_guard_makes_an_input_safe():
    guard = ConditionalRouter(condition_context_key="coupon", check_exists=True, success_agent="b")
    assert check(FlockAgent("a", router=guard), FlockAgent("b", input="coupon")).problems == []
    assert check(FlockAgent("a", router=LLMRouter()), FlockAgent("b", input="coupon")).problems == []
    assert kinds(check(FlockAgent("a", router=LLMRouter(candidates=["b"])), FlockAgent("b", input="x")).problems) == [
        "input"
    ]


def test_unreachable_agents_and_endless_cycles_are_warnings():
    report = check(constant("a", router=to("b")), constant("b", router=to("a")), constant("lost"))
    assert (report.problems, sorted(kinds(report.warnings))) == ([], ["cycle", "unreachable"])


class Onward(FlockRouter):
    def route(self, current_agent, result, context):
        return HandOffRequest("b")


class Tweaked(DefaultRouter):
    async def route(self, current_agent, result, context):
        return HandOffRequest("b")


@pytest.mark.parametrize("router", [Onward(), Tweaked(), DefaultRouter(hand_off=lambda context, result: "b")])
def test_a_router_that_declares_no_targets_is_a_warning(router):
    report = check(constant("a", router=router), FlockAgent("b", input="x", output="y"))
    assert (report.problems, kinds(report.warnings), report.max_calls) == ([], ["unknown"], None)


def remember(holder):
    holder.context.set_variable("x", 1)


class Writes(FlockAgent):
    def evaluate(self, inputs):
        remember(self)


@agent
def writes(context: FlockContext) -> None:
    context.state["x"] = 1


@pytest.mark.parametrize("writer", [Writes(), writes, FlockAgent("a", modules=[FlockModule()])])
def test_code_that_may_write_turns_a_problem_into_a_warning(writer):
    writer.router = to("b")
    report = check(writer, FlockAgent("b", input="x"))
    assert (report.problems, kinds(report.warnings)) == ([], ["input"])


def test_the_check_reaches_into_fan_outs_and_nested_flocks():
    inner = Flock(
        "inner", agents=[FlockAgent("x", input="item", output="n", router=to("y")), FlockAgent("y", input="tone")]
    )
    for outer in (MapAgent("a", agent=inner), ParallelAgent("a", agents=[inner]), inner.as_agent(name="a")):
        assert {problem.field for problem in check(outer, given=["items", "item"]).problems} == {"tone"}
        assert check(outer, given=["items", "item", "tone"]).problems == []
    broken = MapAgent("a", agent=constant("x", router=to("nowhere")))
    assert kinds(check(broken, given=["items"]).problems) == ["target"]


def test_the_report_is_remembered_until_the_definition_changes():
    first = constant("a", router=to("b"))
    flock = Flock(agents=[first])
    assert flock.check() is flock.check() and flock.check().problems
    flock.add_agent(second := constant("b"))
    assert flock.check().ok
    second.input = "x"
    assert not flock.check().ok
    first.router.config.hand_off = None
    assert flock.check().ok


def noop() -> None: ...


def asks(name="a", **options):
    return FlockAgent(name, output="n: int", **options)


def judge(retry, **options):
    router = ConditionalRouter(
        condition_context_key="n", expected_number=1, retry_on_failure=True, retry_agent=retry, **options
    )
    return FlockAgent("judge", router=router)


@pytest.mark.parametrize(
    ("agents", "bound"),
    [
        ([constant("a")], 0),
        ([asks()], 3),
        ([asks(tools=[noop], max_turns=2)], 9),
        ([asks(router=FeedbackRetryRouter(max_retries=2) | to("b")), asks("b")], 12),
        ([asks(router=LLMRouter()), asks("b"), asks("c")], 9),
        ([asks(router=AgentRouter()), asks("b")], 9),
        ([asks(router=to("judge")), judge("a", max_retries=4)], 15),
        ([asks(router=IterativeListGeneratorRouter(target_list_field="all", item_output_field="n"))], 30),
        ([asks(router=to("a"))], 300),
        ([MapAgent("all", agent=asks(), max_items=5)], 15),
        ([MapAgent("all", agent=asks())], None),
        ([ParallelAgent("both", agents=[asks(), FlockAgent("b", output="m")])], 6),
    ],
)
def test_max_calls(agents, bound):
    assert check(*agents, given=["items"]).max_calls == bound


def test_a_long_chain_is_checked_without_recursion():
    chain = [FlockAgent(f"a{i}", input=f"topic, f{i}", output=f"f{i + 1}", router=to(f"a{i + 1}")) for i in range(1000)]
    (problem,) = check(*chain, FlockAgent("a1000", input="nothing"), given=["topic", "f0"]).problems
    assert len(problem.path) == 1001 and len(problem) < 400


def random_flock(rng, steer):
    """Agents with random fields and routers. `steer` makes each decision, so that a test can choose a path."""
    names, fields = [f"a{i}" for i in range(rng.randint(2, 6))], list("uvwx")
    agents = []
    for name in names:
        one, other = rng.sample(names, 2)
        router = rng.choice(
            [
                None,
                to(one),
                LLMRouter(candidates=[one, other]),
                LLMRouter(),
                ConditionalRouter(
                    condition_context_key=rng.choice(fields), check_exists=True, success_agent=one, failure_agent=other
                ),
                FeedbackRetryRouter() | to(one),
            ]
        )
        outputs = dict.fromkeys(rng.sample(fields, rng.randint(0, 2)), 1)
        agents.append(constant(name, input=", ".join(rng.sample(fields, rng.randint(0, 2))), router=router, **outputs))
    model = ScriptedModel(lambda request: choice(steer(request.schema.json["properties"]["next_agent"])))
    return Flock(model=model, agents=agents, check=False, limits=Limits(30)), dict.fromkeys(rng.sample(fields, 2), 0)


@pytest.mark.parametrize("seed", range(10))
async def test_reports_agree_with_real_runs(seed):
    rng, wanted, clean, faulty = random.Random(seed), [], 0, 0

    def steer(offered):
        position = len(current_context.get().history) + 1
        return wanted[position] if position < len(wanted) else rng.choice(offered["enum"])

    for _ in range(60):
        flock, given = random_flock(rng, steer)
        report = flock.check("a0", given)
        for problem in report.problems:
            wanted[:], faulty = problem.path, faulty + 1
            with pytest.raises(InputError) as raised:
                await flock.run_async("a0", given)
            # An earlier agent on the path may be the first to lack an input.
            assert raised.value.run.path == problem.path[: len(raised.value.run.path)] != problem.path
        if not report.problems and "input" not in kinds(report.warnings):
            wanted[:], clean = [], clean + 1
            for _ in range(5):
                with contextlib.suppress(LimitError):
                    assert (await flock.run_async("a0", given)).run.usage.calls <= report.max_calls
    assert clean > 5 and faulty > 5


@pytest.mark.parametrize("seed", range(5))
async def test_max_calls_bounds_the_worst_replies(seed):
    rng = random.Random(seed)

    def worst(request):
        if request.tools:
            return tool_call("noop")
        retried = sum("invalid" in str(message["content"]) for message in request.messages)
        return {"n": int(rng.random() < 0.4)} if retried == 2 else {}

    for _ in range(30):
        names = [f"a{i}" for i in range(rng.randint(1, 4))]
        agents = [
            asks(
                name,
                tools=[noop] * rng.randint(0, 1),
                max_turns=2,
                router=judge(
                    rng.choice(names[: i + 1]), max_retries=rng.randint(0, 2), success_agent=after, failure_agent=after
                ).router,
            )
            for i, (name, after) in enumerate(zip(names, [*names[1:], None], strict=True))
        ]
        flock = Flock(model=ScriptedModel(worst), agents=agents, limits=Limits(None))
        assert 0 < (await flock.run_async()).run.usage.calls <= flock.check().max_calls


def test_a_fan_out_is_no_candidate_for_its_own_child():
    mapped = MapAgent("all", agent=FlockAgent("child", input="item", router=LLMRouter()), max_items=2)
    flock = Flock(model=ScriptedModel([choice("other")]), agents=[mapped, constant("other", n=1)])
    assert (flock.check().max_calls, flock.run(input={"items": [1]}).results) == (6, [{"n": 1}])
    assert "all" not in flock.model.requests[0].schema.json["properties"]["next_agent"]["enum"]


def test_a_map_whose_items_go_nowhere_or_cannot_fit_is_a_problem():
    reader = FlockAgent("child", input="text: list[str]", output="n")
    assert kinds(check(MapAgent("all", agent=reader, item="txt"), given=["items", "text"]).problems) == ["definition"]
    source = FlockAgent("a", output="items: list[int]", router=to(MapAgent("all", agent=reader)))
    assert kinds(check(source).problems) == ["type"]
    with pytest.raises(WiringError, match="item="):
        MapAgent("all", agent=FlockAgent("child", input="language, text"))


def test_an_agent_that_may_ask_the_model_many_times_has_no_bound():
    class Vote(FlockAgent):
        async def evaluate(self, inputs):
            return [await super(Vote, self).evaluate(inputs) for _ in range(5)][0]  # noqa: RUF015

    assert check(Vote(output="n")).max_calls is None
