"""Programs in the shapes of flock-core's examples run."""

import contextlib
import logging
import warnings
from dataclasses import dataclass
from enum import Enum

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loguru import logger
from pydantic import BaseModel, Field, PrivateAttr
from support.servers import OpenAIServer, tool_call

from flock import Flock, FlockAgent, FlockFactory, WiringError
from flock.agents import HumanAgent
from flock.cli.utils import print_header, print_success
from flock.compat import registry
from flock.compat.options import older_options
from flock.core.flock_module import FlockModule, FlockModuleConfig
from flock.core.flock_registry import flock_component, flock_tool, flock_type, get_registry
from flock.core.flock_router import FlockRouter, FlockRouterConfig, HandOffRequest
from flock.core.logging.formatters.themes import OutputTheme
from flock.core.logging.logging import configure_logging, get_logger
from flock.definitions import load_flock, save_flock
from flock.evaluators.declarative.declarative_evaluator import DeclarativeEvaluatorConfig
from flock.routers.default.default_router import DefaultRouterConfig

create = FlockFactory.create_default_agent


@pytest.fixture(autouse=True)
def an_empty_registry():
    yield
    flock_type(Enum)  # Which also forgets the signatures that were read.
    registry.TYPES.clear()
    registry.FUNCTIONS.clear()


def test_a_signature_names_registered_types_which_survive_yaml_and_a_resume(journal, tmp_path):
    @flock_type
    class Seedling(BaseModel):
        name: str

    @flock_type(name="Plot")
    @dataclass
    class Bed:
        size: int

    review = HumanAgent("review", input="plants", output="fine: bool")
    planner = create("planner", input="season", output="plants: list[Seedling] | to sow, bed: Plot")
    planner.add_component(DefaultRouterConfig(hand_off="review"), "router")
    save_flock(Flock(agents=[planner, review]), tmp_path / "garden.yaml")
    first, second = load_flock(tmp_path / "garden.yaml"), load_flock(tmp_path / "garden.yaml")
    first.journal = second.journal = journal
    with OpenAIServer([{"plants": [{"name": "leek"}], "bed": {"size": 2}}]) as server:
        first.model = second.model = server.model()
        state = second.resume(first.run("planner", {"season": "spring"}).run.id, answer=True).run.state
    assert (state["plants"], state["bed"]) == ([Seedling(name="leek")], Bed(2))


def test_a_type_that_is_defined_again_takes_effect_in_signatures_hand_offs_and_the_cache(server):
    flock, second = Flock(cache=True), create("second", input="plant")
    flock.add_agent(second)
    for field in ("name", "height"):
        kind = flock_type(type("Plant", (BaseModel,), {"__annotations__": {field: str}}))
        first = create("first", output="plant: Plant")
        first.add_component(DefaultRouterConfig(hand_off=HandOffRequest("second", add_output_fields="other: Plant")))
        state = flock.run(first).run.state
        assert type(state["plant"]) is type(state["other"]) is kind


@pytest.mark.parametrize("text", ["Plant()", "Plant.__class__", "Plant[int]", "list[Plant(1)]", "Plant.mro()"])
def test_a_registered_type_is_named_but_never_executed(text):
    @flock_type
    class Plant:
        def __class_getitem__(cls, item=None):
            pytest.fail("it was executed")

        __init__ = __class_getitem__

    with pytest.raises(WiringError, match="Field 'x'"):
        FlockAgent("a", output=f"x: {text}")


def test_a_registered_type_comes_before_ours_and_an_unknown_one_is_told_of_the_decorator():
    kind = flock_type(type("Image", (BaseModel,), {}))
    assert FlockAgent("a", output="x: Image").output_signature.fields["x"].annotation is kind
    with pytest.raises(WiringError, match="flock_type"):
        FlockAgent("a", output="x: Plant")


@pytest.mark.parametrize("decorator", [flock_type, flock_tool])
def test_a_name_given_in_the_place_of_the_thing_is_refused(decorator):
    with pytest.raises(WiringError, match="name="):
        decorator("Plant")


def test_a_registered_tool_stays_a_function_and_its_latest_definition_counts():
    for cost in (3, 4):

        @flock_tool
        def price(item: str, cost: int = cost) -> int:
            return cost

        assert get_registry().get_callable("price") is price
        with OpenAIServer([tool_call("price", item="soup"), {"answer": "done"}]) as server:
            Flock(model=server.model()).run(create("waiter", output="answer", tools=["price"]))
        assert server.requests[1]["messages"][-1]["content"] == str(cost)
    with pytest.raises(WiringError, match="Did you mean 'price'"):
        create("waiter", tools=["prize"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: dict[str, int] | Key is a name, value an age ", {"a": "Key is a name, value an age"}),
        (
            'a | a "verdict", with a reason, n: int | a count, e.g. 3,',
            {"a": 'a "verdict", with a reason', "n": "a count, e.g. 3"},
        ),
        (
            'a | "one, two", b | size (w, h), one.c, "d e", f = 1',
            {"a": "one, two", "b": "size (w, h)", "one.c": "", "d e": "", "f": ""},
        ),
    ],
)
def test_in_the_factory_a_comma_that_no_field_follows_stays_in_the_description(text, expected):
    agent = create("a", "Describes.", None, text)
    assert {name: field.description for name, field in agent.input_signature.fields.items()} == expected


@given(st.lists(st.sampled_from([*"ab,|:=[]()'\" \n.\\", "int", ", c d", "| e"]), max_size=14).map("".join))
def test_the_factory_leaves_any_valid_signature_as_it_is(text):
    try:
        FlockAgent("a", input=text)
    except WiringError:
        with contextlib.suppress(WiringError):
            create("a", input=text)
    else:
        assert create("a", input=text).input == text


def test_max_tool_calls_ends_the_tool_loop():
    def look() -> str:
        return "nothing"

    with OpenAIServer([tool_call("look"), tool_call("look"), {"answer": "done"}]) as server:
        Flock(model=server.model()).run(create("a", output="answer", tools=[look], max_tool_calls=2))
    assert [request.get("tool_choice") for request in server.requests] == [None, None, "none"]
    with pytest.raises(WiringError, match="not both"):
        create("a", max_tool_calls=2, max_turns=3)


def test_each_ignored_option_warns_once_at_the_callers_line(server):
    options = dict.fromkeys(["enable_rich_tables", "no_output", "wait_for_input", "stream", "write_to_file"], True)
    options |= {"include_thought_process": True, "use_cache": True, "output_theme": OutputTheme.aardvark_blue}
    with warnings.catch_warnings(record=True, action="always") as caught:
        agents = [create(name, output="answer", **options) for name in "ab"]
    assert sorted(str(warning.message).split("`")[1] for warning in caught) == sorted(options)
    assert {warning.filename for warning in caught} == {__file__}
    assert any("Flock(cache=True)" in str(warning.message) for warning in caught)
    assert Flock().run(agents[1]).answer


@pytest.mark.filterwarnings("error::UserWarning")
def test_use_cache_false_keeps_only_that_agent_out_of_the_cache(server):
    flock = Flock(agents=[create("fresh", output="a", use_cache=False), create("kept", output="b")], cache=True)
    calls = [flock.run(name).run.usage.calls for name in ("fresh", "fresh", "kept", "kept")]
    assert calls == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("owner", "keywords", "named"),
    [
        ("Flock", {"enable_temporal": True}, r"Flock\(temporal="),
        ("Flock", {"jornal": "a.db"}, "Did you mean 'journal'"),
        ("FlockAgent", {"servers": ["files"]}, "mcp_tools"),
        ("FlockAgent", {"max_tool_calls": 0}, "max_turns"),
        ("FlockAgent", {"use_cash": True}, "Did you mean 'use_cache'"),
        ("run", {"sesion": "7"}, "Did you mean 'session'"),
        ("run_batch", {"parallel": False}, "concurrency"),
        ("DeclarativeEvaluatorConfig", {"override_evaluator_type": "ReAct"}, "DSPyEvaluator"),
    ],
)
def test_any_other_keyword_is_a_type_error_that_names_what_to_use(owner, keywords, named):
    with pytest.raises(TypeError, match=named):
        older_options(owner, keywords)


def test_a_feature_that_is_switched_off_only_warns():
    with pytest.warns(UserWarning, match="enable_temporal"):
        older_options("Flock", {"enable_temporal": False})


class DiaryConfig(FlockModuleConfig):
    title: str = "Diary"


@flock_component(config_class=DiaryConfig)
class Diary(FlockModule):
    name: str = "diary"
    config: DiaryConfig = Field(default_factory=DiaryConfig)
    entries: list[str] = []  # noqa: RUF012
    _count: int = PrivateAttr(default=0)

    async def on_post_evaluate(self, agent, inputs, context=None, result=None):
        self._count += 1
        self.entries.append(f"{self.config.title} {self._count}")
        return result


class Onward(FlockRouter):
    config: FlockRouterConfig = Field(default_factory=FlockRouterConfig)
    to: str = Field(...)

    def __init__(self, **fields):
        super().__init__(name="onward", **fields)

    async def route(self, current_agent, result, context):
        return HandOffRequest(next_agent=self.to)


def test_components_are_built_from_configs_and_fields(server):
    first = FlockAgent(name="first", output="a", handoff_router=Onward(to="second"))
    second = create("second", output="b")
    first.add_component(DiaryConfig(title="Old"), "diary").add_component(DiaryConfig(title="Log"), "diary")
    with pytest.warns(UserWarning, match="`model`"):
        first.add_component(config_instance=DeclarativeEvaluatorConfig(temperature=0.25, model="openai/gpt-4o"))
    second.add_module(Diary(name="other"))
    assert Flock(agents=[first, second]).run().run.path == ["first", "second"]
    assert [module.entries for module in (*first.modules, *second.modules)] == [["Log 1"], ["Diary 1"]]
    assert [request.get("temperature") for request in server.requests] == [0.25, None]


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: Diary(entrys=[]), "Did you mean 'entries'"),
        (Onward, "needs the keyword argument 'to'"),
        (lambda: DiaryConfig(enabled=False), "leave it off the agent"),
        (lambda: create("a").add_component(FlockModuleConfig.with_fields(n=(int, 1))()), "@flock_component"),
    ],
)
def test_a_component_that_cannot_work_is_refused(build, named):
    with pytest.raises(ValueError, match=named):
        build()


def test_todays_modules_keep_their_mixins_and_shared_attributes():
    class Counts:
        def __init__(self, start=1):
            self.count = start

    class Mixed(FlockModule, Counts):
        pass

    class Shares(FlockModule):
        seen = []  # noqa: RUF012

    assert (Mixed().count, Mixed(2).count, Mixed(start=3).count) == (1, 2, 3)
    assert Shares().seen is Shares.seen


def test_loggers_say_errors_until_more_is_asked_for(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])
    heard, diary, other = [], get_logger("diary"), get_logger("other")
    sink = logger.add(lambda line: heard.append(line.record["message"]))
    try:
        diary.info("unheard")
        diary.error("a {brace}", agent="a", exc_info=True)
        configure_logging(flock_level="INFO", external_level="ERROR", specific_levels={"other": "NO_LOGS"})
        diary.info("{} entries", 2)
        other.error("unheard")
    finally:
        logger.remove(sink)
        configure_logging("ERROR", "ERROR")
    assert heard == ["a {brace}", "2 entries"]


def test_printed_text_stays_text(capsys):
    print_header("[/bold]")
    print_success(["a"])
    assert capsys.readouterr().out.split() == ["[/bold]", "['a']"]
