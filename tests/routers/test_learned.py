import asyncio
import csv
import functools
import json
import random
import zlib
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.agents import choice, constant, prompt_of
from support.sites import Site, page

from flock import (
    Flock,
    FlockAgent,
    FlockModule,
    InputError,
    LimitError,
    Limits,
    Reply,
    RoutingError,
    WiringError,
)
from flock.journal import Journal
from flock.models.embeddings import Embedder
from flock.routers import LLMRouter
from flock.routers.learned import LearnedRouter
from flock.testing import ScriptedModel, replay, save_run

ROUTES = ("red", "green", "blue")


@functools.cache
def direction(word):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=48)


def embed(texts):
    """Each word is a fixed random direction, so that routes overlap by as much as their messages share words."""
    return [sum(map(direction, text.split())) for text in texts]


def messages(route, count, rng):
    def word():
        return f"{route if rng.random() < 0.65 else rng.choice(ROUTES)}{rng.randrange(6)}"

    return [" ".join(word() for _ in range(5)) for _ in range(count)]


def router(count=300, seed=0, **options):
    rng = random.Random(seed)
    examples = {route: messages(route, count, rng) for route in ROUTES}
    return LearnedRouter(
        **{"input_field": "text", "examples": examples, "embedder": embed, "max_error": 0.05} | options
    )


def desk(deciding, replies=(), **options):
    agents = [FlockAgent("desk", input="text", router=deciding), *map(constant, (*ROUTES, "chitchat"))]
    return Flock(model=ScriptedModel(replies), agents=agents, **options)


def test_the_promised_error_rate_holds_about_as_often_as_promised():
    rng = random.Random(-1)
    truth = [(text, route) for route in ROUTES for text in messages(route, 400, rng)]
    broken = 0
    for seed in range(10):
        guesses = router(200, seed, max_error=0.03).predict([text for text, _ in truth])
        wrong = [guess.agent != route for guess, (_, route) in zip(guesses, truth, strict=True) if guess.routed]
        assert 0.4 < len(wrong) / len(truth) < 0.97
        broken += sum(wrong) > 0.03 * len(wrong)
    assert broken <= 2


def test_a_clear_message_is_routed_with_no_call_and_an_unclear_one_goes_to_the_model_with_a_shortlist():
    flock = desk(router(shortlist=2) | LLMRouter(), [choice("green")])
    clear = flock.run("desk", {"text": "red0 red1 red2 red3 red4"}).run
    assert (clear.path, clear.usage.calls) == (["desk", "red"], 0) and clear.steps[0].hand_off.confidence > 0.95
    mixed = [f"red{a} green{b} red{b} green{a}" for a in range(6) for b in range(a)]
    unclear = next(text for text, guess in zip(mixed, router().predict(mixed), strict=True) if not guess.routed)
    assert flock.run("desk", {"text": unclear}).run.path == ["desk", "green"]
    (request,) = flock.model.requests
    assert request.schema.json["properties"]["next_agent"]["enum"] == ["red", "green", "chitchat", "finish"]
    assert prompt_of(request).count("For example") == 2


def test_a_message_unlike_any_example_is_left_alone_unless_it_must_always_route():
    strange = {"text": "nothing of the kind"}
    assert desk(router(max_error=0.5)).run("desk", strange).run.status == "unsure"
    assert desk(router(fallback_agent="chitchat")).run("desk", strange).run.path[-1] == "chitchat"
    assert desk(router(max_error=None)).run("desk", strange).run.path[-1] in ROUTES


def test_with_too_few_examples_it_says_what_it_needs_and_what_it_can_promise():
    few = router(10, max_error=0.02)
    with pytest.warns(UserWarning, match=r"With 30 examples it can promise max_error=0\.\d+ .* at least \d+ more"):
        promise = few.fit()
    assert desk(few).run("desk", {"text": "red0 red1 red2"}).run.status == "unsure"
    assert router(10, max_error=promise.lowest_max_error).fit().share_routed > 0
    assert 100 < promise.more_examples < 1500 and router(500, max_error=0.02).fit().more_examples == 0


def test_it_is_saved_and_loaded_without_pickle(tmp_path):
    original, texts = router(), messages("red", 20, random.Random(9))
    original.save(path := tmp_path / "router.npz")
    assert LearnedRouter.load(path, embedder=embed).predict(texts) == original.predict(texts)
    assert all(guess.routed for guess in LearnedRouter.load(path, embedder=embed, max_error=None).predict(texts))
    with pytest.raises(WiringError, match="embedder="):
        LearnedRouter.load(path)
    np.savez(path, about=np.array([print], dtype=object))
    with pytest.raises(InputError, match="not a file that"):
        LearnedRouter.load(path)


def test_it_learns_from_a_models_decisions_and_from_corrections(journal):
    blank = LearnedRouter(input_field="text", embedder=embed)
    replies = [choice("red"), choice("green"), choice("green"), choice("blue", 0.1)]
    flock = desk(blank | LLMRouter(fallback_agent="chitchat"), replies, journal=journal)
    for text in ("red0", "green0", "blue0", "hello"):
        flock.run("desk", {"text": text}, run_id=text)
    Journal(journal).correct("blue0", "desk", "blue")
    assert blank.learn_from(journal, "desk").config.examples == {
        "red": ["red0"],
        "green": ["green0"],
        "blue": ["blue0"],
    }
    assert blank.learn_from(journal, "desk", decisions=False).config.examples == {"blue": ["blue0"]}
    with pytest.warns(UserWarning, match="no routing decision of 'dsk'"):
        assert blank.learn_from(journal, "dsk").config.examples == {}
    assert flock.fork("blue0", 1).run.path == ["desk", "green"]


@pytest.mark.filterwarnings("ignore:.*stand under several agents")
def test_it_learns_more_examples_than_one_exact_fit_could_hold(tmp_path):
    def coarse(texts):  # Equal vectors make no landmarks, which keeps this quick.
        return embed([" ".join(word[:-1] for word in text.split()) for text in texts])

    many, rng = router(9000, embedder=coarse, max_error=0.03), random.Random(-1)
    assert many.fit().examples > 20_000
    truth = [(text, route) for route in ROUTES for text in messages(route, 300, rng)]
    many.save(tmp_path / "router.npz")
    guesses = LearnedRouter.load(tmp_path / "router.npz", embedder=coarse).predict([text for text, _ in truth])
    wrong = [guess.agent != route for guess, (_, route) in zip(guesses, truth, strict=True) if guess.routed]
    assert len(wrong) > 0.6 * len(truth) and sum(wrong) < 0.045 * len(wrong)


def test_mistakes_are_named():
    with pytest.raises(WiringError, match="Did you mean 'red'"):
        desk(router(examples={"rd": ["a"], "blue": ["b"]})).run("desk", {"text": "a"})
    with pytest.raises(RoutingError, match="is 3"):
        desk(router()).run("desk", {"text": 3})
    with pytest.raises(WiringError, match="500,000"):
        router(examples={"red": ["a"] * 500_001})
    with pytest.raises(WiringError, match="two agents"):
        router(examples={"red": ["a"]}).fit()


@pytest.mark.needs("embedder")
def test_it_routes_real_messages_on_the_embedded_encoder(shared):
    with (shared / "data" / "banking77" / "train.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    routes = ("card_arrival", "exchange_rate", "terminate_account")
    examples = {route: [row["text"] for row in rows if row["category"] == route][:60] for route in routes}
    learned = LearnedRouter(input_field="text", examples=examples, max_error=0.05)
    card, weather = learned.predict(["My new card has still not arrived.", "Will it rain in Oslo tomorrow?"])
    assert (card.agent, card.routed, weather.routed) == ("card_arrival", True, False)


def test_a_file_of_format_1_decides_as_it_did():
    old = LearnedRouter.load(Path(__file__).with_name("learned_format_1.npz"), embedder=embed)
    guesses = old.predict(messages("red", 6, random.Random(9)))
    assert [(guess.agent, guess.confidence, guess.routed) for guess in guesses] == [
        ("red", 0.9918, True),
        ("red", 0.2268, False),
        ("red", 0.2268, False),
        ("green", 0.9372, True),
        ("red", 0.9918, True),
        ("red", 0.9918, True),
    ]


def test_wording_tells_apart_what_the_embedding_does_not():
    def blind_to_order(source, goal):
        return [f"from {source} to {goal} {number}" for number in range(60)]

    examples = {"red": blind_to_order("card", "bank"), "blue": blind_to_order("bank", "card")}
    guesses = router(examples=examples, max_error=None).predict(["from card to bank now", "from bank to card now"])
    assert [guess.agent for guess in guesses] == ["red", "blue"]


def test_a_text_under_two_agents_is_reported_and_counts_for_the_commoner():
    disputed = router(examples={"red": ["x", "X", "red0"], "blue": ["x ", "blue0"]}, max_error=None)
    with pytest.warns(UserWarning, match="1 example.*under 'red' and 'blue'"):
        assert disputed.predict(["x"])[0].agent == "red"


def test_examples_that_are_added_in_place_are_learned():
    growing = router(5, max_error=None)
    growing.fit()
    growing.config.examples["chitchat"] = ["hello there"]
    assert growing.predict(["hello"])[0].agent == "chitchat"


def test_a_toss_up_is_not_called_sure_because_a_few_examples_were_easy():
    easy = {route: [f"{route} {route} {route} {number}" for number in range(8)] for route in ("red", "blue")}
    clear, torn = router(examples=easy, max_error=None).predict(["red", "red blue"])
    assert clear.confidence > 0.9 and torn.confidence < 0.65


def test_only_the_start_of_a_very_long_text_is_embedded():
    seen = []
    learned = router(5, max_error=None, embedder=lambda texts: seen.extend(texts) or embed(texts))
    assert learned.predict(text for text in ["red0 " * 1_000_000])[0].agent == "red"
    assert len(seen[-1]) == 32_000


def test_misuse_gets_a_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (learned := router(5, max_error=None)).save("router.npz")
    assert repr(learned) == "LearnedRouter(input_field='text', max_error=None, 15 examples of 3 agents)"
    with pytest.raises(WiringError, match="not the embedder"):
        LearnedRouter.load("router.npz", embedder=lambda texts: embed([text.upper() for text in texts]))
    with pytest.raises(InputError, match="number 2 is None"):
        learned.predict(["red0", None])
    for nowhere in (".", "router.npz/inside"):
        with pytest.raises(InputError, match="cannot be saved"):
            learned.save(nowhere)
    with pytest.warns(UserWarning, match="more examples"):
        router(5, max_error=1e-300).fit()


def test_a_hosted_embedders_decision_counts_in_usage_and_against_limits(hosted, tmp_path):
    examples = {route: [f"{route}{n}" for n in range(6)] for route in ROUTES}
    router = LearnedRouter(examples=examples, input_field="text", embedder=hosted[0], max_error=None)
    agents = [FlockAgent("desk", input="text", router=router), *map(FlockAgent, ROUTES)]
    flock = Flock(agents=agents, model=ScriptedModel([]), journal=tmp_path / "j.db")
    run = flock.run(input={"text": "blue1"}).run
    assert (run.path[-1], run.usage.calls, run.usage.input_tokens) == ("blue", 1, 7)
    assert flock.check().max_calls == 1
    save_run(tmp_path / "j.db", run.id, tmp_path / "run.json")
    assert replay(flock, tmp_path / "run.json").run.path == run.path
    with pytest.raises(LimitError, match="max_calls=0"):
        flock.run(input={"text": "red1"}, limits=Limits(max_calls=0))


@pytest.fixture
def hosted():
    """A provider's embedder, and all the texts that it is sent."""
    sent = []

    def embeddings(request):
        sent.extend(texts := json.loads(request.body)["input"])
        assert all(texts)
        rows = [{"index": at, "embedding": list(vector)} for at, vector in enumerate(embed(texts))]
        usage = {"prompt_tokens": 7, "total_tokens": 7}
        return page(json.dumps({"object": "list", "data": rows, "model": "e", "usage": usage}), "application/json")

    with Site({"/embeddings": embeddings}) as server:
        yield Embedder("openai/text-embedding-3-small", server.url, "key"), sent


def desk_with_hook(embedder, change):
    """Its hook sends `change(text, context)` for each text, and nothing if that is None."""

    class Hook(FlockModule):
        def around_model(self, request, proceed, context):
            (message,) = request.messages
            if (text := change(message["content"], context)) is None:
                return Reply()
            return proceed(replace(request, messages=[message | {"content": text}]))

    examples = {route: [f"{route} card 4111 1111 1111 111{n} {route}" for n in range(3)] for route in ROUTES}
    router = LearnedRouter(examples=examples, input_field="text", embedder=embedder, max_error=None)
    return router, Flock(
        agents=[FlockAgent("desk", input="text", router=router), *map(FlockAgent, ROUTES)], modules=[Hook()]
    )


def test_a_hosted_embedder_gets_the_examples_as_a_runs_hooks_leave_them(hosted, tmp_path):
    embedder, sent = hosted
    router, flock = desk_with_hook(embedder, lambda text, _: text.replace("4111 1111 1111", "MASKED"))
    run = flock.run(input={"text": "blue"}, limits=Limits(max_calls=1)).run
    assert run.path[-1] == "blue"
    assert "red card MASKED 1111 red" in sent
    router.save(tmp_path / "router.npz")
    assert LearnedRouter.load(tmp_path / "router.npz", embedder=embedder).config.examples == router.config.examples
    assert not [text for text in sent if "4111" in text]


def test_the_examples_and_the_run_that_fits_them_learn_nothing_of_each_other(hosted):
    embedder, sent = hosted

    caller = ContextVar("caller", default="nobody")

    def sign(text, context):
        context.append_variable("seen", text)
        return f"{caller.get()} {text}"

    _, flock = desk_with_hook(embedder, sign)
    caller.set("ada")
    run = flock.run(input={"text": "red"}).run
    assert [text for text in sent if "ada" in text] == ["ada red"]
    assert run.state["seen"] == ["red"]


async def test_a_hook_sees_the_examples_on_the_loop_of_its_run(hosted):
    loops = set()

    class Hook(FlockModule):
        async def around_model(self, request, proceed, context):
            loops.add(asyncio.get_running_loop())
            return await proceed(request)

    _, flock = desk_with_hook(hosted[0], None)
    flock.modules = [Hook()]
    await flock.run_async(input={"text": "red"})
    assert loops == {asyncio.get_running_loop()}


def refuse(text, context, router):
    raise ValueError(text)


@pytest.mark.parametrize(
    "change",
    [
        refuse,
        lambda text, context, router: None,
        lambda text, context, router: context.complete(text),
        lambda text, context, router: context.ask(text),
        lambda text, context, router: "MASKED" if context.owner == "eu" else text,
        lambda text, context, router: "MASKED" if context.inputs.get("region") == "eu" else text,
        lambda text, context, router: router.predict([text]),
    ],
    ids=[
        "raises",
        "holds back",
        "calls a model",
        "asks",
        "looks at the owner",
        "looks at the inputs",
        "uses the router",
    ],
)
def test_no_example_is_sent_if_a_hook_cannot_pass_one(hosted, change):
    embedder, sent = hosted
    router, flock = desk_with_hook(
        embedder, lambda text, context: change(text, context, router) if "1112" in text else text
    )
    flock.model = ScriptedModel([])
    with pytest.raises(WiringError, match=r"call its fit\(\)") as refused:
        flock.run(input={"text": "green"})
    assert (sent, "1112" in str(refused.value)) == ([], False)
    router.fit()
    assert flock.run(input={"text": "green"}).run.path[-1] == "green"


def test_runs_that_begin_together_show_the_examples_to_a_hook_once(hosted):
    seen = []
    _, flock = desk_with_hook(hosted[0], lambda text, _: seen.append(text) or text)
    assert all(outcome.result is not None for outcome in flock.run_batch("desk", inputs=[{"text": "red"}] * 5))
    assert len(seen) == 9 + 5


def test_the_examples_that_a_hook_has_seen_outlast_a_run_that_failed(hosted):
    seen = []

    def fail_once(text, _):
        seen.append(text)
        return None if len(seen) == 9 else text

    _, flock = desk_with_hook(hosted[0], fail_once)
    with pytest.raises(WiringError):
        flock.run(input={"text": "red"})
    assert flock.run(input={"text": "red"}).run.path[-1] == "red"
    assert seen[9:] == [seen[8], "red"]


def test_examples_that_were_edited_in_place_count_once_they_are_assigned_again():
    learned = LearnedRouter(examples={"a": ["x"], "b": ["y"]}, input_field="text", embedder=embed, max_error=None)
    assert learned.predict(["x"])[0].agent == "a"
    examples = learned.config.examples
    examples["a"], examples["b"] = examples["b"], examples["a"]
    learned.config.examples = dict(examples)
    assert learned.predict(["x"])[0].agent == "b"
