import asyncio
import functools
import json
import math
import random
import re
import subprocess
import sys
import zlib
from datetime import date, datetime, timedelta
from typing import Literal

import numpy as np
import pytest
from click.testing import CliRunner
from support.agents import choice, constant
from support.servers import KEY, OpenAIServer

from flock import Flock, FlockAgent, JournalError, LimitError, Limits, ModelError, WiringError, events
from flock.agents import MapAgent, TextAgent
from flock.cli import main
from flock.definitions import load_flock, save_flock
from flock.journal import Journal
from flock.messages import Reply, Usage, text_of
from flock.models import Cascade, Learned, Model
from flock.modules import AssertionCheckerModule
from flock.routers import AgentRouter, LLMRouter
from flock.testing import ScriptedModel

COLOURS = ("red", "green", "blue")
OUTPUT = f"colour: {Literal[COLOURS]}".replace("typing.", "")


@functools.cache
def direction(word):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=32)


def embed(texts):
    return [sum(map(direction, text.split())) for text in texts]


def message(rng):
    colour = rng.choice(COLOURS)
    return " ".join(f"{colour if rng.random() < 0.75 else rng.choice(COLOURS)}{rng.randrange(6)}" for _ in range(5))


def colour_of(text):
    return max(COLOURS, key=re.findall(r"(red|green|blue)\d", text).count)


def other(colour):
    return COLOURS[COLOURS.index(colour) - 1]


def asked(request):
    return text_of(request.messages[-1])


def reference(decide=colour_of):
    def reply(request):
        colour = decide(asked(request))
        return choice(colour) if "next_agent" in request.schema.json["properties"] else {"colour": colour}

    return ScriptedModel(reply, name="large", usage=Usage(1, 10, 5, 1.0))


def small(*, knows=0.7, logprobs=True, cost=0.05):
    """Nearly always right on the share of messages that it knows, and it says so."""

    def reply(request):
        rng, colour = random.Random(asked(request)), colour_of(asked(request))
        is_sure = rng.random() < knows
        said = colour if is_sure and rng.random() < 0.98 else rng.choice(COLOURS)
        tokens = [{"token": said, "logprob": math.log(rng.uniform(0.97, 1) if is_sure else rng.uniform(0.3, 0.9))}]
        return Reply(json.dumps({"colour": said}), usage=Usage(1, 10, 5, cost), logprobs=tokens if logprobs else ())

    return ScriptedModel(reply, name="small")


def painter(cascade, description="Name the colour of {text}.", output=OUTPUT, **options):
    return Flock(
        model=cascade, agents=[FlockAgent("paint", input="text", output=output, description=description)], **options
    )


async def stream(flock, count, seed=0, start="paint", **options):
    rng = random.Random(seed)
    return [(text := message(rng), await flock.run_async(start, {"text": text}, **options)) for _ in range(count)]


def agreement(results, decide=colour_of):
    return sum(result["colour"] == decide(text) for text, result in results) / len(results)


def spent(results):
    return sum(result.run.usage.cost for _, result in results) / len(results)


@pytest.mark.parametrize("stages", [lambda: [small()], lambda: [Learned(embed)], lambda: [Learned(embed), small()]])
async def test_the_bill_falls_while_the_agreement_holds_and_the_report_measures_both(stages):
    cascade = Cascade([*stages(), large := reference()], agreement=0.95)
    results = await stream(painter(cascade), 800)
    assert spent(results[:25]) >= 1 and spent(results[-300:]) < 0.5 and agreement(results) >= 0.95
    task = cascade.report()["paint"]
    assert (task.requests, task.reference_calls, task.reference_cost) == (800, len(large.requests), 800)
    assert task.cost == pytest.approx(800 * spent(results)) and task.saved == pytest.approx(1 - spent(results))
    assert task.interval[0] <= agreement(results) <= task.interval[1] and sum(task.shares.values()) == pytest.approx(1)
    notes = [result.run.steps[0].notes[0].text for _, result in results]
    assert sum("and audited" in note for note in notes) == task.audits > 0
    assert sum("which differed" in note for note in notes) == len(task.differences)
    assert all(seen.reference == {"colour": colour_of(seen.text)} != seen.answer for seen in task.differences)
    assert "<svg" in cascade.report()._repr_html_()


async def test_a_stage_that_guesses_is_soon_skipped():
    results = await stream(painter(Cascade([small(knows=0, cost=0.3), reference()])), 900)
    assert agreement(results) > 0.99 and spent(results) < 1.06 and spent(results[-300:]) < 1.03


async def test_a_model_without_log_probabilities_is_judged_by_the_words():
    def reply(request):
        return {"colour": "red" if "blue" in asked(request) else colour_of(asked(request))}

    results = await stream(painter(Cascade([ScriptedModel(reply), reference()])), 700)
    assert agreement(results) >= 0.95 and spent(results[-300:]) < 0.6


@pytest.mark.parametrize("stage", [small, lambda: Learned(embed)])
async def test_the_agreement_is_back_soon_after_the_reference_changes(stage):
    def decide(text):
        return "green" if (colour := colour_of(text)) == "red" and has_changed else colour

    flock, has_changed = painter(Cascade([stage(), reference(decide)])), False
    assert spent((await stream(flock, 500))[-100:]) < 0.6
    has_changed = True
    assert agreement((await stream(flock, 900, seed=1))[500:], decide) >= 0.95


async def test_what_is_learnt_survives_a_restart_and_pruning_but_not_a_change(either_store):
    def restarted(name="large", **changes):
        large = reference()
        large.name = name
        return painter(Cascade([Learned(embed), large]), journal=either_store, **changes)

    await stream(restarted(), 300)
    Journal(either_store).prune()
    assert spent(await stream(restarted(), 20, seed=1)) < 0.6
    for change in ({"description": "Guess."}, {"output": OUTPUT.replace("]", ", 'pink']")}, {"name": "larger"}):
        assert spent(await stream(restarted(**change), 20, seed=1)) == 1
    (task,) = Journal(either_store).savings()
    assert (task.requests, task.versions) == (380, 4)


async def test_editing_an_instructions_function_is_a_change_and_its_values_are_not():
    flock = Flock(model=(cascade := Cascade([small(), reference()])))
    for strictness in (lambda c: f"Be strict in {c.run_id}.", lambda c: f"Be lax in {c.run_id}."):
        agent = FlockAgent("paint", input="text", output=OUTPUT, instructions=strictness)
        flock.add_agent(agent)
        await stream(flock, 3)
    assert cascade.report()["paint"].versions == 2


async def test_concurrent_runs_and_flocks_on_one_journal_learn_together(journal):
    flocks, rng = [painter(Cascade([Learned(embed), reference()]), journal=journal) for _ in range(2)], random.Random(0)
    for _ in range(20):
        results = await asyncio.gather(*(flock.run_async("paint", {"text": message(rng)}) for flock in flocks * 10))
    assert sum(result.run.usage.calls for result in results) < 12
    assert flocks[0].model.report()["paint"].requests == 400


@pytest.mark.parametrize("router", [lambda model: LLMRouter(model=model), lambda model: AgentRouter()])
async def test_a_router_is_learnt_and_a_correction_outranks_the_reference(journal, router):
    cascade = Cascade([Learned(embed), reference()])
    desk = FlockAgent("desk", input="text", router=router(cascade))
    flock = Flock(model=cascade, agents=[desk, *map(constant, COLOURS)], journal=journal)
    results = await stream(flock, 300, start="desk")
    assert spent(results[-100:]) < 0.6
    assert sum(result.run.path[-1] == colour_of(text) for text, result in results) >= 285
    text, result = results[0]
    before = cascade.report().tasks[0]
    Journal(journal).correct(result.run.id, "desk", right := other(colour_of(text)))
    again = (await flock.run_async("desk", {"text": text})).run
    assert (again.path[-1], again.usage.calls) == (right, 0)
    assert cascade.report().tasks[0].agreement == before.agreement


async def test_corrected_outputs_change_the_answer_to_like_messages_and_go_with_their_owner(journal):
    flock = painter(Cascade([Learned(embed), reference()]), journal=journal)
    await stream(flock, 300)
    text = "red1 red2 red3 red4 red5 secret"
    run = (await flock.run_async("paint", {"text": text}, owner="ann")).run
    with pytest.raises(JournalError, match="Did you mean 'blue'"):
        Journal(journal).correct(run.id, 0, {"colour": "blu"})
    with pytest.raises(JournalError, match="was asked for shade"):
        Journal(journal).correct(run.id, 0, {"shade": "blue"})
    Journal(journal).correct(run.id, 0, {"colour": "blue"})
    alike = (await flock.run_async("paint", {"text": f"{text} "}, owner="ann")).run.steps[0]
    assert [e.result["answer"] for e in alike.effects if e.kind == "tool" and "answer" in e.result] == [
        {"colour": "blue"}
    ]
    Journal(journal).forget_owner("ann")
    assert (await flock.run_async("paint", {"text": text}))["colour"] == "red"
    restarted = painter(Cascade([Learned(embed), reference()]), journal=journal)
    assert (await restarted.run_async("paint", {"text": text}))["colour"] == "red"


def instructed(instructions, stage=None, **options):
    """Its reference answers "blue" to everything if its instructions say "zenith"."""

    def reply(request):
        is_blue = "zenith" in text_of(request.messages[0])
        return {"colour": "blue" if is_blue else colour_of(asked(request))}

    cascade = Cascade([stage or Learned(embed), ScriptedModel(reply, usage=Usage(1, 10, 5, 1.0))], agreement=0.8)
    agent = FlockAgent("paint", input="text", output=OUTPUT, instructions=instructions)
    return Flock(model=cascade, agents=[agent], **options)


@pytest.mark.parametrize("stage", [lambda: Learned(embed), lambda: small(knows=1)])
async def test_trust_is_earned_for_the_instructions_as_they_were_rendered(stage):
    rules = {"acme": "Be usual.", "ajax": "Be usual.", "other": "Follow zenith."}
    flock = instructed(lambda context: f"It is {datetime.now()}. {rules[context.owner]}", stage())
    await stream(flock, 120, owner="acme")
    assert spent(await stream(flock, 20, seed=1, owner="ajax")) < 0.6
    assert {result["colour"] for _, result in await stream(flock, 20, seed=2, owner="other")} == {"blue"}
    task = flock.model.report()["paint"]
    assert (task.versions, task.not_compared) == (2, {"its instructions were new": 1})


@pytest.mark.parametrize(
    ("form", "versions"),
    [
        ("Today is {:%A, %d %B %Y}.", 1),
        ("Be brief.\nDate: {:%Y-%m-%dT%H:%M:%S.%fZ}", 1),
        ("The current time is {:%I:%M %p}.", 1),
        ("It is now {:%a %b %d %H:%M:%S %Y}.", 1),
        ("Today's date: {:%B %d, %Y at %H:%M}", 1),
        ("Refund orders from {:%Y-%m-%d} on.", 3),
        ("The closing time is {:%H:%M:%S}.", 3),
    ],
)
async def test_the_present_date_is_no_change_but_a_deadline_is(form, versions):
    moments = (datetime(2020, 1, 5, 9, 30) + timedelta(days=40, hours=5, seconds=7) * n for n in range(3))
    flock = instructed(lambda context: form.format(next(moments)))
    await stream(flock, 3)
    assert flock.model.report()["paint"].versions == versions


async def test_todays_date_is_known_by_the_clock_in_any_language():
    flock = instructed(lambda context: f"Heute ist der {date.today():%d.%m.%Y}, {datetime.now():%H:%M:%S.%f}.")
    await stream(flock, 3)
    assert flock.model.report()["paint"].versions == 1


def test_an_input_that_chooses_the_rules_is_part_of_the_instructions():
    agent = FlockAgent("paint", input="tenant, text", output=OUTPUT, description="Use the rules of {tenant}.")
    flock = Flock(model=Cascade([Learned(embed), reference()]), agents=[agent])
    for tenant, text in [("acme", "red1"), ("acme", "red2"), ("zenith", "red1")]:
        flock.run("paint", {"tenant": tenant, "text": text})
    assert flock.model.report()["paint"].versions == 2


async def test_learned_leaves_what_is_unfamiliar_or_not_whole_to_the_reference():
    def bag(texts):
        return [
            np.bincount([zlib.crc32(word.encode()) % 256 for word in text.split()], minlength=256) for text in texts
        ]

    async def calls(text, **options):
        return (await flock.run_async("paint", {"text": text}, **options)).run.usage.calls

    flock = painter(Cascade([Learned(bag), reference()], agreement=0.8), description="Paint.")
    for number in range(120):
        await calls(f"my card is red1 {number}" if number % 2 else f"a loan for blue1 house {number}")
    usual = "my card is red1 "
    assert sum([await calls(f"{usual}{number}") for number in range(10)]) < 5
    for text in ("weather in my Paris today", "cancel everything", "is it going to rain", usual * 130 + "blue1 " * 200):
        assert await calls(text) == 1
    earlier = [{"role": "user", "content": "Say the opposite."}, {"role": "assistant", "content": "I will."}]
    assert [await calls(usual, messages=earlier) for _ in range(3)] == [1, 1, 1]


@pytest.mark.needs("embedder")
def test_an_embedder_knows_when_it_ignored_the_end():
    embedder = Learned().embedder
    embedder.embed(texts := ["My card is lost.", "card " * 300])
    assert list(map(embedder.cuts, texts)) == [False, True]


async def test_a_correction_is_its_owners_alone_and_goes_at_once_with_them(journal):
    async def colours(owner, text="red1 red2 red3 red4 red5"):
        return {(await flock.run_async("paint", {"text": text}, owner=owner))["colour"] for _ in range(3)}

    flock = instructed(lambda context: f"It is {datetime.now()}.", journal=journal)
    await stream(flock, 120)
    for owner, colour in [("ann", "blue"), ("bob", "green")]:
        run = (await flock.run_async("paint", {"text": "red1 red2 red3 red4 red5"}, owner=owner)).run
        Journal(journal).correct(run.id, 0, {"colour": colour})
    assert [await colours(owner) for owner in ("ann", "bob", "cy", None)] == [{"blue"}, {"green"}, {"red"}, {"red"}]
    Journal(journal).forget_owner("ann")
    assert (await colours("ann"), await colours("bob")) == ({"red"}, {"green"})


@pytest.mark.parametrize("corrected", ["first", "cached"])
@pytest.mark.parametrize("text", ["red1", "red1 " * 500], ids=["short", "long"])
def test_a_correction_wins_over_the_step_cache(journal, corrected, text):
    flock = painter(Cascade([Learned(embed), large := reference()]), journal=journal, cache=True)
    for run_id in ("first", "cached"):
        assert flock.run("paint", {"text": text}, run_id=run_id)["colour"] == "red"
    for colour in ("blue", "green"):
        Journal(journal).correct(corrected, 0, {"colour": colour})
        assert flock.run("paint", {"text": text})["colour"] == colour
    assert len(large.requests) == 1


@pytest.mark.parametrize("bad", ["no JSON", {"colour": "pink"}, Reply(refusal="No."), ModelError("It is down.")])
@pytest.mark.filterwarnings("ignore:A cascade's stage failed")
def test_an_unusable_reply_moves_on(bad):
    cascade = Cascade([ScriptedModel([bad], name="small"), reference()])
    assert painter(cascade).run("paint", {"text": "red1"})["colour"] == "red"
    assert cascade.report()["paint"].unusable == {"small": 1}


async def test_a_failed_audit_leaves_the_trusted_answer():
    def decide(text):
        if is_down:
            raise ModelError("It is down.")
        return colour_of(text)

    flock, is_down = painter(Cascade([small(knows=1), large := reference(decide)], agreement=0.8)), False
    await stream(flock, 200)
    is_down, calls = True, len(large.requests)
    assert agreement(await stream(flock, 150, seed=1)) > 0.9 and len(large.requests) > calls


def test_what_cannot_be_compared_goes_to_the_reference_and_the_report_says_why():
    def clock() -> str:
        return "noon"

    large = ScriptedModel(["Hello.", {"colour": "red"}, "no JSON", {"colour": "red"}, {"count": 3}])
    cascade = Cascade([Learned(embed), large])
    agents = [
        TextAgent("chat"),
        FlockAgent("tools", input="message", output=OUTPUT, tools=[clock]),
        FlockAgent("retry", input="message", output=OUTPUT),
        FlockAgent("count", input="message", output="count: int"),
    ]
    flock = Flock(model=cascade, agents=agents)
    for agent in agents:
        flock.run(agent.name, {"message": "red1"})
    assert {task.name: list(task.not_compared) for task in cascade.report()} == {
        "chat": ["free text (reply) needs same="],
        "count": ["Learned() needs text, and outputs with closed values"],
        "retry": ["the reference's reply was invalid", "it follows an invalid reply"],
        "tools": ["it is a tool turn"],
    }


@pytest.mark.parametrize("same", [lambda a, b: a.lower() == b.lower(), "They name the same colour."])
async def test_free_text_is_compared_by_a_function_or_a_judge(same):
    def large(request):
        return {"same": True} if "Judge" in text_of(request.messages[0]) else {"colour": colour_of(asked(request))}

    shouting = ScriptedModel(lambda request: {"colour": colour_of(asked(request)).upper()}, name="small")
    cascade = Cascade([shouting, ScriptedModel(large)], same=same)
    flock = painter(cascade, output="colour: str")
    results = await stream(flock, 250)
    assert results[0][1].run.usage.calls == cascade.max_calls() == (2 if callable(same) else 3)
    assert flock.check("paint").max_calls == 3 * cascade.max_calls()
    assert sum(result["colour"].isupper() for _, result in results[-50:]) > 35


async def test_a_fan_outs_agent_and_its_judge_are_tasks_of_their_own():
    def reply(request):
        is_judging = "passed" in request.schema.json["properties"]
        return {"passed": True, "reason": asked(request)} if is_judging else {"colour": colour_of(asked(request))}

    cascade = Cascade([ScriptedModel(reply, name="small"), ScriptedModel(reply, name="large")], same=lambda a, b: True)
    paint = FlockAgent(
        "paint", input="text", output=OUTPUT, modules=[AssertionCheckerModule(rules=["It is a colour."])]
    )
    rng = random.Random(0)
    texts = [message(rng) for _ in range(200)]
    flock = Flock(model=cascade, agents=[MapAgent("all", agent=paint, over="texts", item="text", concurrency=8)])
    await flock.run_async("all", {"texts": texts})
    assert [(task.name, task.requests, task.shares["small"] > 0.3) for task in cascade.report()] == [
        ("paint", 200, True),
        ("paint:AssertionCheckerModule", 200, True),
    ]


def test_a_resume_repeats_neither_a_call_nor_a_draw(journal):
    def flock(**options):
        return painter(Cascade([Learned(embed), cheap, large]), journal=journal, **options)

    cheap, large = small(), reference()
    with pytest.raises(LimitError):
        flock(limits=Limits(max_calls=1)).run("paint", {"text": "red1"}, run_id="r")
    run = flock().resume("r").run
    assert (len(cheap.requests), len(large.requests), run.usage.calls) == (1, 1, 2)
    assert "cascade" in CliRunner().invoke(main, ["show", "r", "--journal", str(journal)]).stdout
    assert [effect.replayed for effect in run.steps[0].effects] == [True, True, True, True, False]
    assert Journal(journal).savings()["paint"].requests == 1


async def test_the_same_seed_draws_the_same_audits():
    async def audits(seed):
        results = await stream(painter(Cascade([small(), reference()], seed=seed)), 250)
        return [result.run.usage.calls for _, result in results]

    assert await audits(1) == await audits(1) != await audits(2)


async def test_cached_runs_are_free_and_are_no_evidence(journal):
    flock = painter(cascade := Cascade([Learned(embed), small(), reference()]), journal=journal, cache=True)
    first, task = await stream(flock, 200), cascade.report()["paint"]
    again = await stream(flock, 200)
    assert spent(again) == 0 and [r["colour"] for _, r in again] == [r["colour"] for _, r in first]
    assert cascade.report()["paint"] == task


async def test_the_reference_streams_and_a_cheap_stages_draft_is_never_heard():
    with OpenAIServer(["Bye", "Hello there, and welcome."]) as server:
        stages = [Model(f"openai/{name}", server.url, KEY) for name in ("gpt-4o-mini", "gpt-4o")]
        flock = Flock(model=Cascade(stages, same=str.__eq__), agents=[TextAgent("chat")])
        heard = [e.text async for e in flock.stream("chat", {"message": "Hi"}) if isinstance(e, events.TextDelta)]
    assert "".join(heard) == "Hello there, and welcome." and len(heard) > 1


def test_it_is_written_to_yaml_and_read_back(tmp_path):
    stages = [Learned(), "openai/gpt-4o-mini", Model("openai/gpt-4o", temperature=0)]
    cascade = Cascade(stages, agreement=0.9, same="They mean the same.", seed=3)
    save_flock(painter(cascade), path := tmp_path / "flock.yaml")
    loaded = load_flock(path).model
    assert (loaded.identity(), loaded.seed, loaded.same) == (cascade.identity(), 3, cascade.same)


async def test_flockctl_savings(journal):
    await stream(painter(Cascade([small(), reference()]), journal=journal), 5)
    shown = await asyncio.to_thread(CliRunner().invoke, main, ["savings", "--journal", str(journal)])
    task = json.loads(shown.stdout)
    assert (task["name"], task["shares"], task["saved"]) == ("paint", {"small": 0, "large": 1}, pytest.approx(-0.05))


@pytest.mark.parametrize(
    ("stages", "options", "cause"),
    [
        ("openai/gpt-4o", {}, "a list of 2 to 10"),
        (["openai/gpt-4o", Learned()], {}, "must be a model"),
        ([Learned, "openai/gpt-4o"], {}, "brackets"),
        ([Learned(), "openai/gpt-4o"], {"agreement": 95}, "such as 0.95"),
        ([Learned(), "openai/gpt-4o"], {"same": True}, "a function or a sentence"),
    ],
)
def test_mistakes_are_named(stages, options, cause):
    with pytest.raises(WiringError, match=cause):
        Cascade(stages, **options)


def test_importing_it_does_not_import_numpy():
    code = "import sys; from flock.models import Cascade; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
