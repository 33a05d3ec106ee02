"""Votes, races, group chats, merged branches, and forks inside them."""

import asyncio
import itertools
import operator

import pytest
from pydantic import BaseModel, create_model
from support.acting import HELLO, by_round
from support.agents import Py, choice, prompt_of

from flock import (
    Flock,
    FlockAgent,
    FlockContext,
    FlockError,
    Guard,
    GuardError,
    JournalError,
    ModelError,
    OutputError,
    WiringError,
    agent,
    tool,
)
from flock.agents import GroupChat, HumanAgent, MapAgent, ParallelAgent, RaceAgent, TextAgent, VoteAgent
from flock.display.mermaid import mermaid
from flock.journal import Journal
from flock.routers import FeedbackRetryRouter, LLMRouter
from flock.testing import ScriptedModel, replay, save_run, tool_call

SOLVE = FlockAgent("solve", input="puzzle", output="answer: int")
PUZZLE = {"puzzle": "17 * 23"}


def answering(*answers):
    return ScriptedModel({"answer": answer} for answer in answers)


def test_a_vote_gives_the_commonest_of_separate_answers_and_is_free_the_second_time():
    flock = Flock(model=answering(1, 2, 2, 3, 2), agents=[VoteAgent("vote", agent=SOLVE)], cache=True)
    results = [flock.run(input=PUZZLE) for _ in range(2)]
    assert [(result.answer, result.run.usage.calls) for result in results] == [(2, 5), (2, 0)]
    assert flock.check().max_calls == 5 * 3


def test_a_function_or_a_judge_may_choose():
    @agent(output="answer")
    def judge(answers: list[dict]) -> int:
        return min(given["answer"] for given in answers)

    for choose, winner in ((lambda answers: answers[-1], 3), (judge, 1)):
        assert (
            Flock(model=answering(2, 1, 3)).run(VoteAgent("v", agent=SOLVE, n=3, choose=choose), PUZZLE).answer
            == winner
        )
    with pytest.raises(WiringError, match="must give the winning answer's answer"):
        Flock().run(VoteAgent("v", agent=SOLVE, choose=FlockAgent("j", input="answers", output="best: int")), PUZZLE)


def runner(name, seconds, answer):
    async def reply(request):
        await asyncio.sleep(seconds)
        return answer if isinstance(answer, Exception) else {"answer": answer}

    return FlockAgent(name, output="answer: int", instructions=f"You are {name}.", model=ScriptedModel(reply))


def test_a_race_keeps_its_first_accepted_answer_and_counts_the_cancelled_call(tmp_path):
    runners = [
        runner("down", 0, ModelError("Down.")),
        runner("wrong", 0, 0),
        runner("right", 0.02, 7),
        runner("slow", 60, 8),
    ]
    race = RaceAgent(
        "race", agents=runners, accept=lambda given: given["answer"], router=HumanAgent("check", output="ok")
    )
    flock = Flock(agents=[race], journal=tmp_path / "runs.db")
    run = flock.resume(flock.run().run, "yes").run
    assert (run.state["answer"], run.usage.calls) == (7, 3)
    assert Journal(tmp_path / "runs.db").read(run.id).steps[0].usage.calls == 3


def test_a_race_that_nobody_wins_has_not_finished():
    assert Flock().run(RaceAgent("r", agents=[runner("a", 0, 1)], accept=lambda _: False)).run.status == "exhausted"
    with pytest.raises(ModelError):
        Flock().run(RaceAgent("r", agents=[runner("a", 0, ModelError("Down."))]))


@pytest.mark.parametrize("read_only", [True, False])
def test_the_check_refuses_a_tool_that_acts_under_a_vote_or_a_race(read_only):
    def clerk():
        return FlockAgent(
            "clerk", tools=[TextAgent("inner", tools=[tool(lambda: "", name="pay", read_only=read_only)])]
        )

    for multiplied in (VoteAgent("v", agent=clerk()), RaceAgent("r", agents=[clerk()])):
        assert ["pay" in problem for problem in Flock(agents=[multiplied]).check().problems] == [True] * (not read_only)


def talk(**options):
    numbers = itertools.count(1)
    members = [TextAgent(name) for name in ("ada", "bob")]
    flock = Flock(
        model=ScriptedModel(lambda _: f"Point {next(numbers)}"), agents=[GroupChat("talk", agents=members, **options)]
    )
    flock.add_agent(TextAgent("outsider"))
    return flock, flock.run(input=HELLO)


def test_a_group_chats_members_speak_in_turn_and_hear_each_other():
    flock, result = talk(rounds=2)
    assert (result.reply, [turn["speaker"] for turn in result.transcript]) == ("Point 4", ["ada", "bob"] * 2)
    assert all(said in prompt_of(flock.model.requests[-1]) for said in ("Hello", "Point 1", "Point 3"))
    assert flock.check().max_calls == 4 * 3
    assert talk(until=lambda transcript: len(transcript) == 3)[1].reply == "Point 3"


def test_a_router_chooses_the_speaker_among_the_members():
    chair = ScriptedModel(map(choice, ["bob", "bob", "finish"]))
    flock, result = talk(speaker=LLMRouter(model=chair))
    assert [turn["speaker"] for turn in result.transcript] == ["bob", "bob"]
    assert chair.requests[0].schema.json["properties"]["next_agent"]["enum"] == ["ada", "bob", "finish"]
    assert flock.check().max_calls == 6 * (3 + 3)


def branch(name, score):
    @agent(name=name, output="score")
    def work(context: FlockContext) -> int:
        context.append_variable("notes", name)
        context.set_variable("best", score)
        context.set_variable(f"{name}_ran", True)
        return score

    return work


@pytest.mark.parametrize(
    ("merge", "score", "best"),
    [(max, 2, 2), ({"score": operator.add, "best": list}, 3, [1, 2]), ({"score": sum}, 3, None)],
)
def test_the_writes_of_branches_are_merged_or_refused(merge, score, best):
    flock = Flock(agents=[ParallelAgent("both", agents=[branch("a", 1), branch("b", 2)], merge=merge)])
    if best is None:
        with pytest.raises(OutputError, match="both 'a' and 'b' give 'best'"):
            flock.run()
    else:
        state = flock.run(input={"notes": ["start"]}).run.state
        assert state == {"notes": ["start", "a", "b"], "score": score, "best": best, "a_ran": True, "b_ran": True}


def diamond(joined):
    left = FlockAgent("gather", output="facts", router=FlockAgent("study", output="findings: list[str]"))
    right = FlockAgent("poll", output="views", router=FlockAgent("weigh", output="balance"))
    return Flock(agents=[ParallelAgent("both", agents=[left, right], router=FlockAgent("join", input=joined))])


def test_the_check_knows_what_branches_give_and_draws_them_as_a_diamond():
    found = [
        [p.kind for p in diamond(i).check().problems]
        for i in ("findings, balance", "balanse", "facts", "findings: str")
    ]
    assert found == [[], ["input"], ["input"], ["type"]]
    lines = mermaid(diamond("findings").run_service.analyse()).split()
    ids = {word.partition('["')[2][:-2]: word.partition("[")[0] for word in lines if word.endswith('"]')}
    arrows = {(lines[at - 1], lines[at + 1]) for at, word in enumerate(lines) if word == "-->"}
    assert {source for source, target in arrows if target == ids["join"]} == {ids["study"], ids["weigh"]}


class Scored(BaseModel):
    score: int


@pytest.mark.parametrize(
    ("collect", "wanted", "kinds"),
    [
        (None, list[Scored], []),
        (None, list[create_model("Other", title=(str, ...))], ["type"]),
        ("score", list[int], []),
        ("score", list[list[str]], ["type"]),
        ("scor", list, ["definition"]),
    ],
)
def test_the_check_knows_what_items_give(collect, wanted, kinds):
    reader = FlockAgent("reader", input=create_model("All", results=(wanted, ...)))
    each = MapAgent("each", agent=FlockAgent("rate", input="item", output=Scored), collect=collect, router=reader)
    report = Flock(agents=[each]).check()
    assert ([problem.kind for problem in report.problems], report.warnings) == (kinds, [])


def test_a_fork_redoes_one_item_and_what_follows(tmp_path):
    done = []
    each = Py("each", "page", "text", lambda given: done.append(given["page"]) or {"text": given["page"].upper()})
    last = Py("join", "results", "book", lambda given: {"book": "".join(given["results"])})
    flock = Flock(agents=[MapAgent("all", agent=each, collect="text", router=last)], journal=tmp_path / "runs.db")
    flock.guards = [Guard(input=lambda values: values.get("page") != "!")]
    run = flock.run(input={"items": ["a", "b", "c"]}).run
    item = run.steps[0].children[1]
    forked = flock.fork(run.id, item, {"page": "x"})
    assert (forked.book, done) == ("AXC", ["a", "b", "c", "x"])
    assert Journal(flock.journal).read(forked.run.id).steps[0].children[1].inputs == {"page": "x"}
    assert flock.fork(forked.run.id, item.address).book == "AXC"
    with pytest.raises(GuardError):
        flock.fork(run.id, item, {"page": "!"})
    with pytest.raises(JournalError, match="no step or call at '0/9'"):
        flock.fork(run.id, "0/9")


def test_a_fork_mends_the_item_that_failed(tmp_path):
    each = Py("each", "n", "half", lambda given: {"half": 2 / given["n"]})
    flock = Flock(agents=[MapAgent("all", agent=each, collect="half")], journal=tmp_path / "runs.db")
    with pytest.raises(FlockError) as caught:
        flock.run(input={"items": [1, 0]})
    assert flock.fork(caught.value.run.id, caught.value.failed_in[0][0], {"n": 4}).results == [2, 0.5]


def test_a_fork_starts_at_any_turn_of_a_loop_and_asks_again_for_what_it_repeats(tmp_path):
    paid = []
    pay = tool(lambda euros: paid.append(euros), name="pay", approval=lambda euros: euros > 1)
    model = by_round(tool_call("pay", euros=1), tool_call("pay", euros=2), "Done.")
    flock = Flock(model=model, agents=[TextAgent("desk", tools=[pay])], journal=tmp_path / "runs.db")
    run = flock.resume(flock.run(input=HELLO).run, True).run
    replies = [effect for effect in run.steps[0].effects if effect.kind == "model"]
    assert flock.fork(run.id, replies[2]).run.usage.calls == 1 and paid == [1, 2]
    assert flock.resume(flock.fork(run.id, replies[1]).run, True).run.usage.calls == 2 and paid == [1, 2, 2]


PRICES, CHARGED = {"tea": 3}, []


def price_of(item):
    return f"{PRICES[item]} euros"


def asks_first(item: str, context: FlockContext):
    CHARGED.append(context.ask(f"Buy {item.title()} for {price_of(item)}?")["answer"])


def records_first(item: str, context: FlockContext):
    context.recorded("charge", {}, lambda: CHARGED.append("yes"))
    context.ask("Ship it?")


def acts_first(item: str, context: FlockContext):
    CHARGED.append("yes")
    context.ask("Ship it?")


def acts_in_a_loop(item: str, context: FlockContext):
    for number in range(2):
        context.ask(f"Ship part {number}?")
        CHARGED.append("yes")


def acts_through_deps(item: str, context: FlockContext):
    context.deps.append("yes")
    context.ask("Ship it?")


@pytest.mark.parametrize("buy", [asks_first, records_first, acts_first, acts_in_a_loop, acts_through_deps])
def test_a_tool_may_pause_unless_it_would_act_twice_and_then_the_check_says_so(buy):
    CHARGED.clear()
    flock = Flock(
        model=by_round(tool_call(buy.__name__, item="tea"), "Done."), agents=[TextAgent("d", tools=[buy])], deps=CHARGED
    )
    if buy.__name__.startswith("acts"):
        assert ["before it pauses" in warning for warning in flock.check().warnings] == [True]
        with pytest.raises(JournalError, match="before it pauses"):
            flock.run(input=HELLO)
    else:
        assert not flock.check().warnings
        assert (flock.resume(flock.run(input=HELLO).run, "yes").reply, CHARGED) == ("Done.", ["yes"])


def test_python_code_under_a_vote_cannot_act_and_a_subclass_is_checked_too():
    class Logged(VoteAgent):
        def evaluate(self, inputs):
            return super().evaluate(inputs)

    @agent(output="paid")
    def pays(context: FlockContext) -> int:
        return context.recorded("pay", {}, lambda: CHARGED.append(1))

    assert not Flock(agents=[Logged(agent=FlockAgent("clerk", tools=[tool(lambda: "", name="pay")]))]).check().ok
    CHARGED.clear()
    with pytest.raises(WiringError, match="pay would act for every answer"):
        Flock().run(VoteAgent("v", agent=pays))
    with pytest.raises(WiringError, match="Give it to its members"):
        VoteAgent("v", agent=SOLVE, temperature=1)
    assert CHARGED == []


def test_a_race_is_free_the_second_time_and_can_be_replayed(tmp_path):
    race = RaceAgent("race", agents=[runner("slow", 60, 1), runner("quick", 0.02, 2)])
    flock = Flock(agents=[race], journal=tmp_path / "runs.db", cache=True)
    assert [flock.run().run.usage.calls for _ in range(2)] == [2, 0]
    save_run(flock.journal, flock.run(cache=False).run.id, tmp_path / "run.json")
    assert replay(flock, tmp_path / "run.json").answer == 2


@pytest.mark.parametrize(
    "pattern",
    [
        lambda a: VoteAgent("w", agent=a, n=2),
        lambda a: RaceAgent("w", agents=[a]),
        lambda a: GroupChat("w", agents=[a], rounds=1),
    ],
)
def test_members_get_the_conversation_and_a_critics_feedback(pattern):
    verdicts = iter(["", "Shorter.", ""])
    model = ScriptedModel(lambda request: {"feedback": next(verdicts)} if request.schema else "Noted.")
    writer = pattern(TextAgent("member"))
    writer.router = FlockAgent("critic", input="reply", output="feedback", router=FeedbackRetryRouter(retry_agent="w"))
    flock = Flock(model=model, agents=[writer])
    flock.run(input={"message": "I am Ada."}, session="s")
    flock.run(input=HELLO, session="s")
    assert all(text in prompt_of(model.requests[-2]) for text in ("I am Ada.", "Shorter."))
    assert "feedback" not in str(flock.messages("s"))
