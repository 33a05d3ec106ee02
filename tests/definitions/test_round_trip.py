"""A flock that was saved and loaded checks, routes and prompts as before."""

import random
import sys
from typing import Literal, Optional

import pytest
from pydantic import BaseModel, Field, field_validator

from flock import (
    Flock,
    FlockAgent,
    FlockError,
    FlockModule,
    FlockRouter,
    GuardError,
    HandOffRequest,
    Limits,
    Model,
    WiringError,
    agent,
    routers,
    tool,
)
from flock.agents import HandoffAgent, HumanAgent, MapAgent, ParallelAgent, RaceAgent, VoteAgent
from flock.definitions import load_flock, save_flock
from flock.evaluation import Prompts
from flock.evaluators import DeclarativeEvaluator
from flock.modules import AssertionCheckerModule
from flock.testing import ScriptedModel, tool_call

TEXTS = [
    *("no", "On", "null", "~", "1e3", "010", "1:30", "2024-01-01", "<<", "=", "!x", "*a", "- b", "a: b # c", "{text}"),
    *(" lead", "trail ", "two\nlines\n", "\n\n  indented\n\tx", "a\r\nb", "\x85\u2028", "\x00\ufeff", "café 🐝", "'\""),
    "long words  " * 30,
]


class ActiveStep(BaseModel):
    """A first try."""

    text: str = Field(description='The "text", whole')
    tone: Literal["dry", "warm"] = "dry"
    notes: list[str | None] | None = None


class Scored(BaseModel):
    text: str
    score: int = Field(default=1, ge=0)


class Onward(FlockRouter):
    def __init__(self, target):
        self.targets = [target]

    def route(self, current_agent, result, context):
        return HandOffRequest(self.targets[0])


def look_up(word: str) -> str:
    """Find a word."""
    return word


def is_short(value):
    return len(value) < 5


def shout(text: str) -> str:
    return text.upper()


def filled(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if "properties" in schema:
        return {name: filled(schema["properties"][name]) for name in schema.get("required", ())}
    return {"number": 0.6, "integer": 1, "boolean": True}.get(schema.get("type"), "ok")


def answer(request):
    return filled(request.schema.json) if request.schema else "done"


def random_flock(rng):
    names = rng.sample(["draft", "no", "1e3", "edit it", "review", "ünï"], rng.randint(2, 5))
    parts = {"model": ScriptedModel(answer)}

    def text():
        return rng.choice(TEXTS)

    def other():
        return rng.choice(names)

    def some(**settings):
        return {key: value for key, value in settings.items() if rng.random() < 0.5}

    def named(part):
        return parts.setdefault(f"part{len(parts)}", part)

    def choosing():
        return some(candidates=[other()], confidence_threshold=0.7, fallback_agent=other(), allow_finish=False)

    def condition():
        return rng.choice(
            [
                {"expected_string": text(), **some(string_mode="not_contains", ignore_case=False)},
                {"min_length": 3},
                {"check_exists": False},
                {"condition_callable": rng.choice([is_short, "brief"])},
            ]
        ) | some(success_agent=other(), retry_on_failure=True, feedback_context_key=None, feedback_on_failure=text())

    def link():
        examples = [({"text": text()}, {"next_agent": other()})]
        request = HandOffRequest(other(), "add", **some(add_description=text(), override_context={text(): [text()]}))
        target = other()
        return rng.choice(
            [
                lambda: routers.DefaultRouter(hand_off=rng.choice([other(), None, request])),
                lambda: routers.DefaultRouter(hand_off=named(lambda context, result: target), targets=[target]),
                lambda: routers.LLMRouter(**choosing(), **some(prompt=text(), temperature=0.0, examples=examples)),
                lambda: routers.AgentRouter(**choosing(), **some(agent=HandoffAgent(description=text()))),
                lambda: routers.ConditionalRouter(condition_context_key="text", **condition()),
                lambda: routers.FeedbackRetryRouter(**some(max_retries=2, fallback_agent=other())),
                lambda: routers.IterativeListGeneratorRouter(
                    target_list_field="all", item_output_field="text", max_iterations=2, **some(until=is_short)
                ),
                lambda: named(Onward(other())),
            ]
        )()

    def router():
        return rng.choice([link, link, lambda: link() | link(), lambda: link() | (link() | link())])()

    def writer(name, **options):
        evaluator = DeclarativeEvaluator(**some(max_retries=0, seed=7, examples=[({"text": text()}, {"text": text()})]))
        rules = AssertionCheckerModule([text(), lambda_rule, Scored])
        options |= some(description=text(), evaluator=evaluator, modules=[rules, named(FlockModule())], pure=True)
        if rng.random() < 0.3:
            options |= {"tools": [look_up, FlockAgent("helper", input="q", output="a")], **some(handoffs=[other()])}
        outputs = rng.choice(["text", "text: str | the text, n: int = 2", ActiveStep, Scored])
        return FlockAgent(name, input=rng.choice(["text", ActiveStep]), output=outputs, **options)

    def member(name):
        options = some(router=router()) or some(router=router())
        return rng.choice(
            [
                *[lambda: writer(name, **options)] * 4,
                lambda: agent(shout, name=name, output="text", **options),
                lambda: MapAgent(
                    name, agent=writer(f"{name} each"), **some(errors_into="failed", max_items=3), **options
                ),
                lambda: ParallelAgent(
                    name, agents=[writer(f"{name} left"), FlockAgent("right", output="title")], **options
                ),
                lambda: RaceAgent(
                    name, agents=[writer(f"{name} alone")], **some(accept=named(lambda _: True)), **options
                ),
                lambda: VoteAgent(
                    name, agent=writer(f"{name} voter"), n=2, **some(choose=named(lambda a: a[0])), **options
                ),
                lambda: HumanAgent(name, description=text(), output="text", **options),
            ]
        )()

    lambda_rule = named(lambda result: len(result["text"]) > 5)
    limits = Limits(max_steps=8, **some(max_calls=30))
    members = [member(name) for name in names]
    return Flock(text(), model=parts["model"], agents=members, limits=limits, callables={"brief": is_short}), parts


def behaviour(flock):
    flock.model.requests.clear()
    inputs = {"text": "Bees", "items": ["a", "b"]}
    try:
        run = flock.run(input=inputs).run
        ending = run.path, run.status, run.state
    except FlockError as error:
        ending = str(error), error.run and error.run.path
    asked = [(r.messages, r.schema, r.tools, r.settings) for r in flock.model.requests]
    return flock.name, str(flock.check(input_fields=inputs)), ending, sorted(map(repr, asked))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "flock.yaml"


@pytest.fixture
def again(file):
    return lambda flock, **parts: load_flock(file, save_flock(flock, file, parts), trust=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(60))
def test_a_random_flock_comes_back_the_same(seed, file, again):
    flock, parts = random_flock(random.Random(seed))
    flock.checks_first = seed % 4 == 0
    loaded, written = again(flock, **parts), file.read_bytes()
    assert behaviour(loaded) == behaviour(flock)
    save_flock(loaded, file, parts)
    assert file.read_bytes() == written


@pytest.mark.parametrize("text", TEXTS)
def test_any_text_survives(text, again):
    evaluator = DeclarativeEvaluator(examples=[({text: text}, {"n": [1e-7, 1e22, -1, None]})])
    loaded = again(Flock(agents=[FlockAgent("a", description=text, evaluator=evaluator)])).agents["a"]
    assert (loaded.description, loaded.evaluator.examples) == (text, evaluator.examples)


def test_the_file_holds_only_what_was_set(file):
    class Write(FlockAgent):
        """Write it."""

        input = "topic"
        output = Scored
        tools = (look_up,)
        router = routers.FeedbackRetryRouter(max_retries=2) | routers.DefaultRouter(hand_off=agent(shout))

    parts = save_flock(Flock("blog", model="openai/gpt-4o-mini", agents=[Write()]), file)
    assert list(parts) == ["Scored", "look_up", "shout"]
    assert file.read_text() == (
        "format: 1\nname: blog\nmodel: openai/gpt-4o-mini\nagents:\n"
        "  - name: write\n    description: Write it.\n    input: topic\n    output: {part: Scored}\n"
        "    tools:\n      - look_up\n    router:\n      - type: feedback\n        max_retries: 2\n      - shout\n"
        "  - {part: shout}\n"
    )


def test_a_class_is_written_down_only_if_nothing_is_lost(file):
    class Validated(BaseModel):
        text: str
        strip = field_validator("text")(lambda text: text.strip())

    class Nested(BaseModel):
        draft: ActiveStep

    class Closed(BaseModel, extra="forbid"):
        text: str

    class Aliased(BaseModel):
        text: str = Field(alias="a.text")

    class Made(BaseModel):
        tags: list[str] = Field(default_factory=list)

    class Spelled(BaseModel):
        text: Optional[str]  # noqa: UP045

    class Printed(BaseModel):
        text: str

        def __str__(self):
            return self.text

    named = [Scored, Validated, Nested, Closed, Aliased, Made, Printed]
    named += [Spelled] if sys.version_info < (3, 14) else []  # From then on the two spellings are one type.
    agents = [FlockAgent(kind.__name__, output=kind) for kind in (ActiveStep, *named)]
    assert list(save_flock(Flock(agents=agents), file).values()) == named


def test_the_flocks_own_settings_come_back(again, tmp_path):
    limits, deps = Limits(max_steps=None, max_cost=0.5), object()
    flock = Flock(limits=limits, deps=deps, check=False, journal=tmp_path / "j.db", cache=True, temporal="host:7233")
    loaded = again(flock, database=deps)
    assert (loaded.limits, loaded.deps, loaded.checks_first, loaded.cache) == (limits, deps, False, True)
    assert (loaded.journal, loaded.temporal) == (str(tmp_path / "j.db"), "host:7233")


def test_a_model_keeps_its_settings_and_stays_shared(again, file):
    fallbacks = ["openai/b", Model("openai/c", timeout=3)]
    model = Model(
        "openai/a", "http://localhost:1/v1", rpm=60, price=(0.15, 0.6), fallbacks=fallbacks, extra={"seed": 1}
    )
    loaded = again(Flock(agents=[FlockAgent("a", model=model), FlockAgent("b", model=model)]))
    assert loaded.agents["a"].model is loaded.agents["b"].model
    assert loaded.agents["a"].model.identity() == model.identity()
    assert all(setting in file.read_text() for setting in ("rpm: 60", "timeout: 3", "- 0.15"))


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": "sk-hidden"},
        {"api_base": "http://me:sk-hidden@localhost/v1"},
        {"api_base": "http://localhost/v1?key=sk-hidden"},
        {"extra": {"extra_headers": {"Authorization": "sk-hidden"}}},
        {"extra": {"extra_body": {"api_key": "sk-hidden"}}},
        {"extra": {"data_sources": [{"authentication": {"key": "sk-hidden"}}]}},
    ],
)
def test_a_key_is_never_saved(settings, file, again):
    model = Model("openai/a", **settings)
    with pytest.raises(WiringError, match=r"never saved.*name this Model in `parts`") as raised:
        save_flock(Flock(model=model), file)
    assert again(Flock(model=model), private=model).model is model
    assert "sk-hidden" not in file.read_text() + str(raised.value)


def test_a_learned_router_keeps_its_examples(again):
    router = routers.LearnedRouter(input_field="text", examples={"no": ["yes", "1"]}, max_error=None, embedder=shout)
    assert again(Flock(agents=[FlockAgent("a", router=router)])).agents["a"].router.config == router.config


def test_approval_holds_when_the_bare_function_is_supplied(file):
    save_flock(Flock(agents=[FlockAgent("a", tools=[tool(look_up, name="find", approval=True)])]), file)
    clerk = load_flock(file, {"look_up": look_up}).agents["a"]
    assert (clerk.tools[0].name, clerk.tools[0].approval, clerk.asks_people) == ("find", True, True)


def test_an_agent_that_only_a_child_hands_off_to_is_kept(again):
    last = FlockAgent("last", input="text", output="title")
    first = FlockAgent("first", input="page", output="text", router=routers.DefaultRouter(hand_off=last))
    loaded = again(Flock(model=(model := ScriptedModel(answer)), agents=[MapAgent("all", agent=first)]), model=model)
    assert list(loaded.agents) == ["all", "first", "last"]
    assert loaded.run(input={"items": ["a"]}).results == [{"title": "ok"}]


def test_a_nested_flock_is_a_part(file):
    inner = Flock("inner", agents=[agent(shout)])
    assert list(save_flock(Flock(agents=[inner.as_agent()]), file)) == ["inner"]
    assert load_flock(file, {"inner": inner}).run(input={"text": "a"}).shout == "A"


def test_optimised_prompts_are_saved(again):
    desk = FlockAgent("desk", input="text", router=routers.AgentRouter())
    cards = FlockAgent("cards", description="Lost cards.", input="text", output="reply")
    flock = Flock(model=(model := ScriptedModel(answer)), agents=[desk, cards])
    tuned = Prompts(agents={"cards": {"instructions": "Be brief."}}, routers={"desk": {"instructions": "Pick."}})
    assert behaviour(again(tuned.apply(flock), model=model)) == behaviour(tuned.apply(flock)) != behaviour(flock)


def test_parts_of_one_name_are_numbered(file):
    def make():
        def look_up(word: str) -> str:
            return word

        return look_up

    first, second = make(), make()
    agents = [FlockAgent(name, tools=[function]) for name, function in zip("abc", (first, second, first), strict=True)]
    assert save_flock(Flock(agents=agents), file, {"look_up": look_up}) == {"look_up_2": first, "look_up_3": second}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"router": Onward("b")}, "agent 'a': router: this Onward cannot be written down and has no name"),
        ({"router": routers.DefaultRouter(hand_off=lambda c, r: "b")}, "router: hand_off: a lambda .* in `parts`"),
        ({"evaluator": DeclarativeEvaluator(examples=[({"tags": {1}}, {})])}, r"evaluator: \{1\} is not plain data"),
        ({"description": "x" * 5_000_000}, "would not load again: .* larger than 4 MiB"),
    ],
)
def test_what_cannot_be_saved_is_refused_and_the_file_stays(options, message, file):
    file.write_text("old")
    with pytest.raises(WiringError, match=message):
        save_flock(Flock(agents=[FlockAgent("a", **options)]), file)
    assert file.read_text() == "old"


CHAT = """
format: 1
description: A desk.
guards: [{input: [{part: is_polite}], output: [It promises nothing.]}]
modules: [{type: summary, max_words: 50}]
agents:
  - name: sort
    input: message
    output: "team: Literal['cards', 'loans'], urgent: bool"
    instructions: Think first.
    router:
      - {type: switch, on: urgent, cases: {true: cards}}
      - {type: switch, on: team, cases: {cards: cards, loans: null}}
  - {name: cards, type: text, instructions: {part: about}, tools: [{part: refund, approval: {part: is_large}}]}
"""


def test_guards_switches_text_agents_and_instructions_load_and_survive_saving(tmp_path):
    def refund(euros: int) -> str:
        return "done"

    parts = {
        "refund": refund,
        "is_large": lambda euros: euros > 100,
        "is_polite": lambda given: "rude" not in given["message"],
        "about": lambda context: "It is Monday.",
    }
    (path := tmp_path / "chat.yaml").write_text(CHAT)
    for _ in range(2):
        flock, verdict = load_flock(path, parts=parts), {"passed": True, "reason": ""}
        replies = [{"team": "loans", "urgent": True}, tool_call("refund", euros=5), "Done.", verdict]
        flock.model = ScriptedModel(replies)
        assert flock.run(input={"message": "Hi"}).reply == "Done." and flock.description == "A desk."
        assert ["Think first." in str(flock.model.requests[0]), "Monday" in str(flock.model.requests[1])] == [True] * 2
        with pytest.raises(GuardError):
            flock.run(input={"message": "rude"})
        flock.model = None
        assert save_flock(flock, path, parts=parts).keys() == parts.keys() and "type: summary" in path.read_text()
    path.write_text(CHAT.replace(", loans: null", ""))
    assert "no route for 'team' when it is 'loans'" in str(load_flock(path, parts=parts).check())


def test_a_union_of_classes_and_a_search_by_keyword_are_saved_and_loaded(tmp_path):
    router = routers.LLMRouter(shortlist=3, embedder=False)
    flock = Flock(agents=[FlockAgent("grade", input="text", output=Scored | ActiveStep, router=router)])
    parts = save_flock(flock, tmp_path / "flock.yaml", parts={"Either": Scored | ActiveStep})
    loaded = load_flock(tmp_path / "flock.yaml", parts=parts).agents["grade"]
    assert (loaded.output, loaded.router.config.embedder) == (Scored | ActiveStep, False)
