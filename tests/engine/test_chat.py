"""Guards, plain text, streams, and conversations as people have them."""

import json

import pytest
from pydantic import BaseModel
from support.agents import Py, prompt_of

from flock import Flock, FlockAgent, Guard, GuardError, InputError, ModelError, Reply, WiringError, events, tool
from flock.agents import TextAgent
from flock.modules import AssertionCheckerModule
from flock.routers import FeedbackRetryRouter, SwitchRouter
from flock.testing import ScriptedModel, replay, save_run, tool_call


def no_cards(values):
    return "It holds a card number." if "4111" in str(values) else None


def say(flock, message, **options):
    return flock.run(input={"message": message}, session="s", **options)


def said(flock):
    return [message["content"] for message in flock.messages("s")]


def desk(replies, **options):
    math = TextAgent("math")
    return Flock(model=ScriptedModel(replies), agents=[TextAgent("triage", handoffs=[math])], **options)


def test_guards_hold_on_every_turn_whoever_has_the_customer_and_what_they_refuse_is_no_history():
    flock = desk(
        [tool_call("transfer_to_math"), "Two.", "Try 4111.", "Four."], guards=[Guard(input=no_cards, output=no_cards)]
    )
    say(flock, "1+1?")
    for message, stage in (("My card is 4111", "input"), ("Any card?", "output")):
        with pytest.raises(GuardError, match="card number") as refusal:
            say(flock, message)
        assert (refusal.value.stage, refusal.value.reason) == (stage, "It holds a card number.")
    assert say(flock, "2+2?").run.path == ["math"]
    assert not any("4111" in prompt_of(request) for request in flock.model.requests) and "4111" not in str(said(flock))


def test_guards_hold_in_batches_and_on_the_callers_own_messages():
    flock = desk(lambda request: "Fine.", guards=[Guard(input=no_cards)])
    outcomes = flock.run_batch(inputs=[{"message": "Hi"}, {"message": "4111"}])
    assert [type(outcome.error) for outcome in outcomes] == [type(None), GuardError]
    earlier = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": "I am Ada."},
        {"role": "assistant", "content": "Hi."},
    ]
    flock.run(input={"message": "Who am I?"}, messages=earlier)
    assert [m["content"] for m in flock.model.requests[-1].messages] == ["Be kind.", "I am Ada.", "Hi.", "Who am I?"]
    with pytest.raises(GuardError):
        flock.run(input={"message": "Hi"}, messages=[{"role": "user", "content": [{"type": "text", "text": "4111"}]}])
    with pytest.raises(InputError, match=r"messages\[0\]"):
        flock.run(input={"message": "Hi"}, messages=[{"role": "tool", "content": "?"}])
    with pytest.raises(WiringError, match="needs a rule"):
        Guard()


@pytest.mark.parametrize("approved", [True, False])
def test_a_new_input_rule_does_not_strand_a_run_that_awaits_approval(tmp_path, approved):
    paid = []

    @tool(approval=True)
    def refund(card: str) -> None:
        paid.append(card)

    agents, model = [TextAgent("desk", tools=[refund])], ScriptedModel([tool_call("refund", card="4111"), "Done."])
    paused = Flock(agents=agents, model=model, journal=tmp_path / "j.db").run(input={"message": "Refund 4111."})
    deployed = Flock(agents=agents, model=model, journal=tmp_path / "j.db", guards=[Guard(input=no_cards)])
    assert deployed.resume(paused.run.id, approved).reply == "Done." and paid == ["4111"] * approved


def test_a_restart_does_not_lead_refused_input_past_the_guard(tmp_path):
    flock = desk(lambda request: "Fine.", guards=[Guard(input=no_cards)], journal=tmp_path / "j.db")
    with pytest.raises(GuardError):
        flock.run(input={"message": "4111"}, run_id="r")
    for _ in range(2):
        with pytest.raises(GuardError):
            flock.resume("r", restart_at="math")
    assert not flock.model.requests


@pytest.mark.parametrize("chat", [{"session": "s"}, {"messages": [{"role": "user", "content": "I am Ada. " * 9000}]}])
def test_a_recording_of_a_turn_replays_with_the_conversation_before_it(tmp_path, chat):
    flock = desk(["Hello.", "You are Ada."], journal=tmp_path / "j.db")
    say(flock, "I am Ada.", owner="acme")
    turn = flock.run(input={"message": "Who am I?"}, owner="acme", **chat)
    save_run(tmp_path / "j.db", turn.run.id, tmp_path / "turn.json")
    assert replay(desk([]), tmp_path / "turn.json").reply == "You are Ada."


def test_a_model_judges_a_sentence_before_any_agent_sees_the_input():
    judge = ScriptedModel([{"passed": False, "reason": "It is homework."}])
    flock = desk([], guards=[Guard(input="It is not homework.", model=judge)])
    with pytest.raises(GuardError, match="It is homework") as refusal:
        say(flock, "Solve 2x = 4")
    assert refusal.value.run.usage.calls == 1 and not flock.model.requests


@pytest.mark.parametrize("answer", ["All good.", "Use 4111."])
def test_with_an_output_guard_no_event_has_a_models_text_until_it_has_passed(answer):
    def look(query: str) -> str:
        return query

    model, seen = ScriptedModel([tool_call("look", query="draft 4111"), "draft 4111", answer]), []
    agents = [TextAgent("first", tools=[look], output="draft", router=TextAgent("second", input="draft"))]
    try:
        seen.extend(Flock(model=model, agents=agents, guards=[Guard(output=no_cards)]).stream(input={"message": "Hi"}))
    except GuardError:
        assert "4111" in answer
    assert "4111" not in repr([event for event in seen if not isinstance(event, events.RunFinished)])
    assert [e.text for e in seen if isinstance(e, events.TextDelta)] == ([] if "4111" in answer else [answer])


def test_an_agent_in_front_of_the_chat_stays_in_front_after_a_transfer():
    def screen(inputs):
        return {"ok": "rude" not in inputs["message"]}

    front = Py(
        "front", "message", "ok: bool", screen, router=SwitchRouter(on="ok", cases={True: "triage", False: None})
    )
    flock = desk([tool_call("transfer_to_math"), "Two.", "Four."])
    paths = [flock.run(front, {"message": text}, session="s").run.path for text in ("1+1?", "rude", "2+2?")]
    assert paths == [["front", "triage", "math"], ["front"], ["front", "math"]]


@pytest.mark.parametrize("retries", [0, 1])
def test_a_reply_that_a_rule_rejected_is_discarded_in_a_stream_and_is_no_history(retries):
    bot = TextAgent(
        "bot", modules=[AssertionCheckerModule([no_cards])], router=FeedbackRetryRouter(max_retries=retries)
    )
    flock = Flock(model=ScriptedModel(["Use 4111.", "No."]), agents=[bot])
    seen = [
        getattr(e, "text", None) or e.reason
        for e in flock.stream(input={"message": "Card?"}, session="s")
        if isinstance(e, events.TextDelta | events.Discarded)
    ]
    assert seen == ["Use 4111.", "rule", "No."][: 2 + retries] and said(flock) == ["Card?", "No."][: 1 + retries]


def test_a_text_agent_with_tools_writes_its_answer_once():
    def balance() -> int:
        return 42

    model = ScriptedModel([Reply("Let me look.", (tool_call("balance"),)), "You have 42."])
    seen = list(Flock(model=model, agents=[TextAgent("bot", tools=[balance])]).stream(input={"message": "Balance?"}))
    texts = [getattr(e, "text", None) or e.reason for e in seen if isinstance(e, events.TextDelta | events.Discarded)]
    assert texts == ["Let me look.", "tool_call", "You have 42."] and seen[-1].result.reply == "You have 42."
    assert [request.schema for request in model.requests] == [None, None]
    with pytest.raises(WiringError, match="one output, which is text"):
        TextAgent("bot", output="n: int")


class Plan(BaseModel):
    title: str
    steps: list[dict[str, int]]


class Typing(ScriptedModel):
    async def complete(self, request, on_text=None):
        reply = await super().complete(request)
        request.observer.reasoning("Hm.")
        for character in reply.text:
            on_text(character)
        return reply


def test_partial_outputs_grow_to_the_complete_one_in_few_events():
    plan = {"title": "A long trip", "steps": [{"day": n} for n in range(300)]}
    model = Typing(['{"title": 7}', json.dumps(plan)])
    seen = list(Flock(model=model, agents=[FlockAgent("plan", output=Plan)]).stream())
    retry = next(at for at, event in enumerate(seen) if isinstance(event, events.Discarded))
    values = [event.value for event in seen[retry:] if isinstance(event, events.Partial)]
    assert values[-1] == plan and {"title": "A lon"} in values and len(values) < 200
    assert [len(v.get("steps", ())) for v in values] == sorted(len(v.get("steps", ())) for v in values)
    assert [event.text for event in seen if isinstance(event, events.ReasoningDelta)] == ["Hm."] * 2


def refunding(replies, paid):
    @tool(approval=lambda amount: amount > 100)
    def refund(amount: int) -> str:
        paid.append(amount)
        return f"Refunded {amount}."

    return Flock(model=ScriptedModel(replies), agents=[TextAgent("bot", tools=[refund])])


def test_a_resume_streams_only_what_is_new():
    flock = refunding([Reply("I will ask.", (tool_call("refund", amount=500),)), "Done."], paid := [])
    seen = list(flock.stream_resume(say(flock, "Refund").run.id, True))
    assert [e.text for e in seen if isinstance(e, events.TextDelta)] == ["Done."] and paid == [500]
    assert seen[-1].result.reply == "Done."


def test_never_mind_withdraws_the_question_and_the_tool_does_not_run():
    flock = refunding([tool_call("refund", amount=5), tool_call("refund", amount=500), "All right."], paid := [])
    say(flock, "Refund both")
    with pytest.raises(InputError, match="withdraw=True"):
        say(flock, "Never mind")
    assert say(flock, "Never mind", withdraw=True).reply == "All right." and paid == [5]
    assert all(text in prompt_of(flock.model.requests[-1]) for text in ("Refund both", "Refunded 5.", "withdrawn"))


@pytest.mark.parametrize("is_resumed", [False, True])
def test_the_next_turn_is_told_what_a_failed_turns_tools_did(journal, is_resumed):
    flock = refunding([tool_call("refund", amount=5), ModelError("Down."), "Done.", "Yes."], [])
    flock.journal = journal
    with pytest.raises(ModelError):
        say(flock, "Refund", run_id="r")
    if is_resumed:
        flock.resume("r")
    say(flock, "Did it work?")
    prompt = prompt_of(flock.model.requests[-1])
    assert prompt.count("Refunded 5.") == 1 and ("cut short" in prompt) != is_resumed
