"""A chat goes on while an approval waits."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from support.acting import HELLO, by_round
from support.agents import prompt_of

from flock import ConflictError, Flock, FlockAgent, FlockContext, Guard, ModelError, WiringError, tool
from flock.agents import TextAgent
from flock.events import TextDelta
from flock.journal import Journal
from flock.testing import ScriptedModel, tool_call

REFUND = tool_call("refund", euros=250)


def desk(journal, model, **options):
    done = []

    @tool(approval=lambda euros: euros > 100, background=True, expires=timedelta(days=2))
    def refund(euros: int, context: FlockContext) -> str:
        done.append((euros, context.deps) if context.deps else euros)
        return "Receipt 7."

    mail = tool(lambda: done.append("mail"), name="mail")
    model = ScriptedModel(model) if isinstance(model, list) else model
    return Flock(model=model, agents=[TextAgent("desk", tools=[refund, mail])], journal=journal, **options), done


def say(flock, message="Refund me.", **options):
    return flock.run(input={"message": message}, session="s", **options)


def test_a_yes_runs_the_tool_once_and_its_outcome_comes_after_all_that_was_said_meanwhile(either_store):
    flock, done = desk(either_store, [[REFUND, tool_call("mail")], "Asked.", REFUND, "Still waiting.", "It is paid."])
    assert (say(flock).reply, say(flock, "Well?").reply, done) == ("Asked.", "Still waiting.", [])
    (question,) = flock.questions()
    Journal(either_store).prune()
    assert flock.resume(question, {"approved": True, "arguments": {"euros": 120}}, by="kim").reply == "It is paid."
    with pytest.raises(ConflictError):
        flock.resume(question, True)
    assert done == [120] and "Still waiting." in prompt_of(flock.model.requests[-1])
    said = [message["content"] for message in flock.messages("s")]
    assert (said.count("Refund me."), said[-2][:10], said[-1]) == (1, "Receipt 7.", "It is paid.")


@pytest.mark.parametrize("ending", ["no", "expiry", "cancel"])
def test_anything_but_a_yes_never_runs_it_and_the_session_is_told(journal, ending):
    flock, done = desk(journal, [REFUND, "Asked.", "Sorry.", REFUND, "Asked again."])
    say(flock)
    (question,) = flock.questions()
    if ending == "cancel":
        flock.cancel(question.run_id)
    else:
        flock.resume(question, False) if ending == "no" else flock.wake(datetime.now(UTC) + timedelta(days=3))
    assert {"no": "denied", "expiry": "in time", "cancel": "withdrawn"}[ending] in str(flock.messages("s")[-2:])
    assert not (done or flock.questions())


def test_without_a_session_the_run_pauses_and_without_a_journal_it_works(journal):
    flock, done = desk(None, by_round(REFUND, "Right."))
    assert flock.run(input=HELLO).run.status == "paused"
    assert say(flock, deps="bank").reply == "Right."
    flock.resume(flock.questions()[1], True, deps="bank")
    assert done == [(250, "bank")]


def test_the_question_outlasts_a_turn_that_fails_and_a_deploy_that_drops_the_approval(journal):
    flock, _ = desk(journal, [REFUND, ModelError("Down."), "Asked."])
    with pytest.raises(ModelError):
        say(flock, run_id="r")
    assert flock.resume("r").reply == "Asked."
    (question,) = flock.questions()
    newer, done = desk(journal, ["Sorry."])
    newer.agents["desk"].tools[0].approval = False
    assert (newer.resume(question, False).reply, done) == ("Sorry.", [])


async def test_an_answer_waits_for_the_turn_under_way(journal):
    async def reply(request):
        last = request.messages[-1]["content"]
        await asyncio.sleep(0.2 if last == "Slowly." else 0)
        return REFUND if last == "Refund me." else f"After {last[:7]}"

    flock, _ = desk(journal, ScriptedModel(reply))
    await flock.run_async(input={"message": "Refund me."}, session="s")
    slow = asyncio.create_task(flock.run_async(input={"message": "Slowly."}, session="s"))
    await asyncio.sleep(0.05)
    await asyncio.gather(slow, flock.resume_async(flock.questions()[0], True))
    assert "After Slowly." in prompt_of(flock.model.requests[-1])


def test_a_follow_up_has_the_values_of_earlier_steps_and_goes_through_the_later_ones(journal):
    def reply(request):
        if "Translate" in prompt_of(request):
            return {"french": request.messages[-1]["content"][-5:]}
        return {"rating": "good"} if request.schema else REFUND if request.messages[-1]["role"] == "user" else "Fine."

    seen = []

    @tool(approval=True, background=True)
    def refund(euros: int, context: FlockContext) -> None:
        seen.append(context.get_variable("rating"))

    translate = FlockAgent("translate", description="Translate.", input="reply", output="french")
    rate = FlockAgent(
        "rate", input="message", output="rating", router=TextAgent("desk", tools=[refund], router=translate)
    )
    flock = Flock(model=ScriptedModel(reply), agents=[rate], journal=journal)
    say(flock)
    assert (flock.resume(flock.questions()[0], True).run.path, seen) == (["desk", "translate"], ["good"])


def test_a_turn_that_waits_is_listed_and_sessions_go_by_owner(either_store):
    flock, _ = desk(either_store, by_round(REFUND, "Right."))
    flock.agents["desk"].tools[0].background = False
    for owner in (("acme", 1), ("acme", "bo"), "acme", "acme2"):
        say(flock, owner=owner)
    assert flock.messages("s", owner=("acme", "1")) == [{"role": "user", "content": "Refund me."}]
    assert [session.owner for session in flock.sessions(owner="acme")] == ["acme", ("acme", "bo"), ("acme", "1")]
    assert (len(flock.questions(owner="acme")), flock.forget_owner("acme").runs) == (3, 3)
    assert [run.owner for run in Journal(either_store).runs()] == ["acme2"]


def streamed(text, rule):
    flock = Flock(model=ScriptedModel([text]), agents=[TextAgent("desk")], guards=[Guard(output=rule, stream=True)])
    return (event.text for event in flock.stream(input=HELLO) if isinstance(event, TextDelta))


def test_a_guarded_stream_releases_whole_sentences_until_one_is_refused():
    assert list(streamed("One. Two!\n三。Four", lambda values: True)) == ["One. ", "Two!\n", "三。", "Four"]
    pieces = streamed("One. Card 4111. Three.", lambda values: "4111" not in values["reply"])
    assert next(pieces) == "One. "
    with pytest.raises(Exception, match="guard refused"):
        next(pieces)
    with pytest.raises(WiringError, match="judge"):
        Guard(output="It is polite.", stream=True)


def test_a_guard_reads_a_long_stream_a_bounded_number_of_times_over():
    text, read = "A short sentence. " * 3000, []
    assert "".join(streamed(text, lambda values: read.append(len(values["reply"])))) == text
    assert sum(read) < 25 * len(text)
