"""DSPy's real optimisers, on a model that is right only when its prompt helps it."""

import asyncio
import json
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

from flock import Flock, FlockAgent, FlockError, InputError, Limits, ModelError, WiringError, agent
from flock.agents import MapAgent
from flock.evaluation import Prompts, evaluate, exact, optimize
from flock.evaluators import DeclarativeEvaluator
from flock.journal import Journal
from flock.messages import Usage
from flock.routers import AgentRouter, ConditionalRouter, LLMRouter
from flock.testing import ScriptedModel

HINT = "Money that is sent belongs to transfers."
ROWS = [
    {"text": f"{words} {number}", "route": team}
    for number in range(9)
    for words, team in (("My card broke", "cards"), ("I sent money", "transfers"))
]
LABELS = [{"text": row["text"], "team": row["route"]} for row in ROWS]
SMALL = {
    "BootstrapFewShot": {},
    "MIPROv2": {"num_candidates": 3, "num_trials": 6},
    "GEPA": {"max_metric_calls": 40},
}


def pupil(request):
    """Says cards, unless the hint or an example about sent money is in its prompt."""
    fields = list(request.schema.json["properties"])
    if not {"next_agent", "team", "reply"} & set(fields):
        return dict.fromkeys(fields, HINT)
    *earlier, question = (message["content"] for message in request.messages)
    taught = HINT in earlier[0] or any('"transfers"' in text for text in earlier[1:])
    team = "transfers" if taught and "sent" in question else "cards"
    return {name: 0.8 if name == "confidence" else team for name in fields}


def desk(router=LLMRouter, model=None, **options):
    teams = [FlockAgent(name, description=f"About {name}.") for name in ("cards", "transfers")]
    first = FlockAgent("desk", input="text", router=router(allow_finish=False))
    return Flock(model=model or ScriptedModel(pupil), agents=[first, *teams], **options)


def sorter(**options):
    first = FlockAgent("sorter", description="Sort it.", input="text", output="team", **options)
    return Flock(model=ScriptedModel(pupil), agents=[first])


def mean(flock, rows, *metrics):
    (score,) = evaluate(flock, rows, metrics or None, cache=False).scores.values()
    return score.mean


@pytest.mark.parametrize("optimizer", SMALL)
@pytest.mark.parametrize("part", ["llm router", "agent router", "agent"])
def test_each_optimiser_improves_each_kind_of_part(optimizer, part, tmp_path, capsys):
    flock = sorter() if part == "agent" else desk(LLMRouter if part == "llm router" else AgentRouter)
    rows = LABELS if part == "agent" else ROWS
    found = optimize(flock, rows, optimizer=optimizer, max_calls=300, **SMALL[optimizer])
    assert found.usage.calls == len(flock.model.requests)
    assert not found.budget_spent
    assert (capsys.readouterr().out, sys.modules["dspy"].settings.trace) == ("", [])
    assert [score.mean for score in found.comparison.after.scores.values()] == [1]

    found.prompts.save(tmp_path / "prompts.json")
    tuned = Prompts.load(tmp_path / "prompts.json").apply(flock)
    assert evaluate(tuned, [case.inputs | case.labels for case in found.comparison.after.cases]).usage.calls == 0
    assert (mean(tuned, rows), mean(flock, rows)) == (1, 0.5)


@pytest.mark.filterwarnings("ignore:max_calls")
@pytest.mark.parametrize("optimizer", SMALL)
@pytest.mark.parametrize("max_calls", [0, 3, 8, 13, 21])
def test_the_budget_is_hard(optimizer, max_calls):
    flock = desk()
    found = optimize(flock, ROWS, optimizer=optimizer, max_calls=max_calls, **SMALL[optimizer])
    assert found.usage.calls == len(flock.model.requests) <= max_calls
    assert found.budget_spent or max_calls > 13
    assert mean(found.prompts.apply(flock), ROWS) >= 0.5


def test_a_spent_budget_returns_the_best_so_far():
    options = {"optimizer": "MIPROv2", "num_candidates": 3, "num_trials": 12}
    whole = optimize(desk(), ROWS, max_calls=999, **options)
    found = optimize(flock := desk(), ROWS, max_calls=whole.usage.calls - 1, **options)
    assert found.budget_spent
    assert mean(found.prompts.apply(flock), ROWS) == 1


@pytest.mark.parametrize("optimizer", SMALL)
def test_a_second_call_goes_on_from_the_journal(optimizer, journal):
    options = {"optimizer": optimizer, **SMALL[optimizer]}
    whole = optimize(desk(), ROWS, max_calls=300, **options)
    with pytest.warns(UserWarning, match="max_calls=8 was spent before"):
        assert optimize(desk(journal=journal), ROWS, max_calls=8, **options).prompts == Prompts()
    rest = optimize(desk(journal=journal), ROWS, max_calls=300, **options)
    assert (rest.prompts, rest.usage.calls) == (whole.prompts, whole.usage.calls - 8)
    assert optimize(desk(journal=journal), ROWS, max_calls=0, **options).prompts == whole.prompts


def test_prompts_that_do_not_help_are_not_returned():
    stubborn = ScriptedModel(lambda _: {"next_agent": "cards", "confidence": 1, "reasoning": ""})
    assert optimize(desk(model=stubborn), ROWS, max_calls=99).prompts == Prompts()
    assert optimize(desk(model=stubborn), ROWS, max_calls=99, validation=0).prompts.routers["desk"].examples


def test_validation_rows_never_become_examples():
    found = optimize(desk(), ROWS[:8], validation=ROWS[8:], max_calls=99, max_labeled_demos=99)
    shown = {example.inputs["text"] for example in found.prompts.routers["desk"].examples}
    assert shown == {row["text"] for row in ROWS[:8]}


def test_the_proposer_can_be_another_model():
    flock, proposer = desk(), ScriptedModel(pupil, name="large")
    found = optimize(flock, ROWS, optimizer="GEPA", max_calls=99, proposer_model=proposer, max_metric_calls=30)
    assert found.prompts.routers["desk"].instructions == HINT
    assert "expected 'transfers', got 'cards'" in proposer.requests[0].messages[-1]["content"]
    assert found.usage.calls == len(flock.model.requests) + len(proposer.requests)


@pytest.mark.parametrize("optimizer", ["MIPROv2", "GEPA"])
def test_a_proposer_that_fails_is_reported(optimizer):
    options = {"optimizer": optimizer, "max_calls": 99, **SMALL[optimizer]}
    with pytest.warns(UserWarning, match="for new instructions failed.*no valid reply"):
        optimize(desk(), ROWS, proposer_model=ScriptedModel(lambda _: "?"), **options)
    with pytest.raises(ModelError, match="bad key"):
        optimize(desk(), ROWS, proposer_model=ScriptedModel([ModelError("bad key", affects_all=True)]), **options)


@pytest.mark.parametrize("optimizer", SMALL)
def test_ctrl_c_cancels_the_calls_under_way(optimizer, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    async def hanging(request):
        if len(model.requests) == 9:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if len(model.requests) >= 9:
            await asyncio.sleep(60)
            answered_late.append(request)
        return pupil(request)

    model, answered_late = ScriptedModel(hanging), []
    with pytest.raises(KeyboardInterrupt):
        optimize(desk(model=model), ROWS, optimizer=optimizer, max_calls=99)
    assert not answered_late


def test_a_faulty_metric_is_not_swallowed():
    with pytest.raises(FlockError, match="raised KeyError"):
        optimize(desk(), ROWS, lambda row, result: row["nothing"], max_calls=99, validation=0)


def test_the_child_of_a_fan_out_is_optimised():
    child = FlockAgent("sorter", input="text", output="team")
    flock = Flock(model=ScriptedModel(pupil), agents=[MapAgent("all", agent=child, over="texts", into="teams")])
    rows = [{"texts": [row["text"]], "teams": [{"team": row["route"]}]} for row in ROWS]
    found = optimize(flock, rows, optimizer="GEPA", max_calls=99, max_metric_calls=30)
    assert (mean(found.prompts.apply(flock), rows), mean(flock, rows)) == (1, 0.5)


def test_only_parts_that_can_move_the_score_are_changed():
    flock = desk()
    flock.add_agent(FlockAgent("cards", input="text", output="reply"))
    prompts = optimize(flock, ROWS, max_calls=99).prompts
    assert (list(prompts.routers), prompts.agents) == (["desk"], {})


def test_a_router_in_a_chain_is_optimised():
    def chain(**options):
        return ConditionalRouter(condition_context_key="text", min_length=99, success_agent="cards") | LLMRouter(
            **options
        )

    assert mean(optimize(flock := desk(chain), ROWS, max_calls=99).prompts.apply(flock), ROWS) == 1


def test_an_agent_of_ones_own_that_decides_for_a_router_is_optimised():
    decider = FlockAgent("decider", input="text", output="next_agent, confidence: float")
    flock = desk(lambda **options: AgentRouter(agent=decider, **options))
    prompts = optimize(flock, ROWS, optimizer="GEPA", max_calls=99, max_metric_calls=30).prompts
    assert (list(prompts.agents), mean(prompts.apply(flock), ROWS), mean(flock, ROWS)) == (["decider"], 1, 0.5)


@pytest.mark.parametrize("optimizer", SMALL)
def test_the_defaults_fit_many_rows_into_a_small_budget(optimizer):
    many = [row | {"text": f"{row['text']} {copy}"} for copy in range(50) for row in ROWS]
    found = optimize(flock := desk(), many, optimizer=optimizer, max_calls=120)
    assert len(flock.model.requests) <= 120
    assert mean(found.prompts.apply(flock), ROWS) == 1


def test_an_agent_with_tools_gets_no_examples():
    def look(text: str) -> str:
        return text

    flock = sorter(tools=[look])
    flock.model = ScriptedModel(lambda _: {"team": "cards"})
    assert optimize(flock, LABELS, max_calls=99, validation=0).prompts == Prompts()


def test_examples_follow_the_authors_and_apply_once():
    flock = sorter(evaluator=DeclarativeEvaluator(examples=[({"text": "own"}, {"team": "cards"})], temperature=0.3))
    prompts = Prompts(agents={"sorter": {"examples": [{"inputs": {"text": "new"}, "outputs": {"team": "cards"}}]}})
    prompts.apply(prompts.apply(flock)).run(input={"text": "now"})
    (request,) = flock.model.requests
    assert [m["content"] for m in request.messages if m["role"] == "user"] == ["text: own", "text: new", "text: now"]
    assert request.settings == {"temperature": 0.3}


def test_routers_still_read_the_authors_description():
    flock = desk()
    flock.add_agent(FlockAgent("cards", description="About cards.", input="text", output="reply"))
    Prompts(agents={"cards": {"instructions": "Be brief."}}).apply(flock).run(input={"text": "Hello"})
    routing, answering = (request.messages[0]["content"] for request in flock.model.requests)
    assert "- cards: About cards." in routing
    assert answering.startswith("Be brief.")


def test_saved_prompts_run_without_dspy(tmp_path):
    optimize(desk(), ROWS, max_calls=99).prompts.save(tmp_path / "prompts.json")
    assert json.loads((tmp_path / "prompts.json").read_text())["format"] == 1
    program = """
        import sys
        from flock import Flock, FlockAgent
        from flock.evaluation import Prompts, evaluate
        from flock.routers import LLMRouter
        from flock.testing import ScriptedModel

        model = ScriptedModel([{"next_agent": "cards", "confidence": 1, "reasoning": ""}])
        agents = [FlockAgent("desk", input="text", router=LLMRouter()), FlockAgent("cards"), FlockAgent("transfers")]
        flock = Prompts.load("prompts.json").apply(Flock(model=model, agents=agents))
        evaluate(flock, [{"text": "Hello", "route": "cards"}])
        print(len(model.requests[0].messages), {"dspy", "litellm", "numpy"} & set(sys.modules))
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "18 set()\n", done.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "gepa"}, "No optimiser is called 'gepa'"),
        ({"max_labelled_demos": 2}, "Did you mean 'max_labeled_demos'"),
        ({"optimizer": "GEPA", "reflection_lm": "x"}, "no option 'reflection_lm'"),
        ({"optimizer": "GEPA", "validation": 0}, "needs validation rows"),
        ({"validation": 5}, "a share from 0"),
        ({"agents": ["dek"]}, "Did you mean 'desk'"),
        ({"max_calls": -1}, "max_calls is a whole number"),
        ({"max_calls": None, "limits": Limits(max_steps=5)}, "needs a bound"),
    ],
)
def test_mistakes_cost_no_call(options, message):
    with pytest.raises(WiringError, match=message):
        optimize(flock := desk(), ROWS, **{"max_calls": 99} | options)
    assert not flock.model.requests


def test_a_flock_with_no_prompt_is_refused():
    @agent(output="team")
    def plain(text: str) -> str:
        return text

    with pytest.raises(WiringError, match="Nothing to optimise"):
        optimize(Flock(agents=[plain]), LABELS, exact("team"), max_calls=9)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("{", InputError, "not a file of prompts: JSONDecodeError"),
        ("[]", InputError, "not a file of prompts"),
        ('{"format": 2}', InputError, "A newer Flock"),
        ('{"format": 1, "routers": {"desk": {"instruction": ""}}}', InputError, "routers.desk.instruction"),
        ('{"format": 1, "routers": {"dsk": {}}}', WiringError, "Did you mean 'desk'"),
        ('{"format": 1, "agents": {"desk": {}}}', WiringError, "no model-backed agent 'desk'"),
        (
            '{"format": 1, "routers": {"desk": {"examples": [{"inputs": {}, "outputs": {"next_agent": "card"}}]}}}',
            WiringError,
            "example 1 of 'desk'.*Did you mean 'cards'",
        ),
    ],
)
def test_a_file_that_does_not_fit_says_why(text, error, message, tmp_path):
    (path := tmp_path / "prompts.json").write_text(text)
    with pytest.raises(error, match=message):
        Prompts.load(path).apply(desk())


@pytest.mark.parametrize("limits", [Limits(max_cost=0.05), Limits(max_tokens=75), Limits(max_calls=5)])
def test_limits_bound_the_search(limits):
    flock = desk(model=ScriptedModel(pupil, usage=Usage(1, 10, 5, 0.0101)))
    with pytest.warns(UserWarning, match=f"{next(iter(limits.given))}=.* spent"):
        found = optimize(flock, ROWS, limits=limits, concurrency=1)
    assert found.budget_spent
    assert found.usage.calls == len(flock.model.requests) == 5


def test_time_bounds_the_whole_search():
    async def slow(request):
        await asyncio.sleep(0.1)
        return pupil(request)

    with pytest.warns(UserWarning, match="max_time"):
        assert optimize(desk(model=ScriptedModel(slow)), ROWS, limits=Limits(max_time=0.3), concurrency=1).budget_spent


def test_a_subclass_that_calls_its_parents_evaluate_is_optimised(journal):
    class Tidy(FlockAgent):
        """Sort it."""

        input, output = "text", "team"

        async def evaluate(self, inputs):
            return await super().evaluate({"text": inputs["text"].strip()})

    class ByHand(Tidy):
        def evaluate(self, inputs):
            return {"team": "cards"}

    flock = Flock(model=ScriptedModel(pupil), agents=[Tidy(), ByHand()], journal=journal)
    found = optimize(flock, LABELS, max_calls=100)
    assert (mean(flock, LABELS), mean(found.prompts.apply(flock), LABELS)) == (0.5, 1)
    assert Journal(journal).runs() == []
    with pytest.raises(WiringError, match="no prompt"):
        optimize(flock, LABELS, max_calls=100, agents=["by_hand"])
