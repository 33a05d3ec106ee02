import asyncio

import pytest
from support.agents import Py, choice, constant, prompt_of
from support.servers import AnthropicServer, OpenAIServer, delayed, tool_call

from flock import Flock, FlockAgent, InputError, ModelError, tool
from flock.journal import Journal
from flock.routers import DefaultRouter, LLMRouter
from flock.testing import ScriptedModel


def balance() -> int:
    return 42


@tool(approval=True)
def refund() -> str:
    return "refunded"


def desk(model, journal=None, **options):
    billing = FlockAgent("billing", input="message", output="reply", tools=[balance, refund])
    front = FlockAgent("front", input="message", output="reply", handoffs=[billing])
    return Flock(model=model, agents=[front], journal=journal, **options)


def say(flock, message, session="s"):
    return flock.run("front", {"message": message}, session=session)


def roles(request):
    return [message["role"] for message in request["messages"]]


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_session_keeps_its_messages_its_tool_results_and_the_floor(journal, on_disk):
    script = [
        tool_call("transfer_to_billing"),
        tool_call("balance"),
        {"reply": "It is 42."},
        {"reply": "Yes."},
        {"reply": "Hi."},
    ]
    with OpenAIServer(script) as server:
        flock = desk(server.model(), journal if on_disk else None)
        assert say(flock, "My balance?").run.path == ["front", "billing"]
        if on_disk:
            Journal(journal).prune()
            flock = desk(server.model(), journal)
        assert say(flock, "Sure?").run.path == ["billing"]
        assert say(flock, "Hello", "other").run.path == ["front"]
    assert roles(server.requests[3]) == ["system", "user", *["assistant", "tool"] * 2, "assistant", "user"]
    assert all(part in prompt_of(server.requests[3]) for part in ("My balance?", "42", "It is 42.", "Sure?"))
    assert roles(server.requests[4]) == ["system", "user"]


def test_another_provider_takes_tool_results_on_a_turn_without_tools():
    with AnthropicServer([tool_call("balance"), "It is 42.", {"reply": "42"}]) as server:
        assert desk(server.model()).run("billing", {"message": "?"}, session="s").reply == "42"


def test_the_floor_goes_to_an_agent_that_can_take_a_new_message():
    polish = FlockAgent("polish", input="draft", output="reply")
    draft = FlockAgent("front", input="message", output="draft", router=DefaultRouter(hand_off=polish))
    flock = Flock(model=ScriptedModel([{"draft": "d"}, {"reply": "r"}] * 2), agents=[draft])
    assert [say(flock, text).run.path for text in "ab"] == [["front", "polish"]] * 2


def test_old_turns_are_left_out_to_fit_the_context():
    with OpenAIServer(lambda _: {"reply": "ok"}) as server:
        flock = desk(server.model(context_tokens=1000))
        for number in range(10):
            say(flock, f"number {number} " + "x" * 500)
    last = prompt_of(server.requests[-1])
    assert "number 8" in last and "number 2" not in last and len(last) < 3000
    assert roles(server.requests[-1])[:2] == ["system", "user"]


async def test_turns_are_taken_one_at_a_time(journal):
    with OpenAIServer(lambda _: delayed(0.05, {"reply": "ok"})) as server:
        await asyncio.gather(
            *(desk(server.model(), journal).run_async("front", {"message": m}, session="s") for m in "abc")
        )
    assert [len(request["messages"]) for request in server.requests] == [2, 4, 6]


def test_a_paused_session_refuses_a_new_message_with_the_open_question(journal):
    with OpenAIServer(
        [tool_call("transfer_to_billing"), tool_call("refund"), {"reply": "Done."}, {"reply": "Bye."}]
    ) as server:
        flock = desk(server.model(), journal)
        paused = say(flock, "Refund me.").run
        with pytest.raises(InputError, match=r"Allow refund\(\)"):
            say(flock, "Hello?")
        assert flock.resume(paused.id, True).reply == "Done."
        say(flock, "Thanks.")
    assert "refunded" in prompt_of(server.requests[-1]) and "Hello?" not in prompt_of(server.requests[-1])


def test_a_failed_turn_leaves_no_trace_and_the_cache_sees_the_history(journal):
    model = ScriptedModel([ModelError("Down."), {"reply": "1"}, {"reply": "2"}, {"reply": "3"}])
    flock = desk(model, journal, cache=True)
    with pytest.raises(ModelError):
        say(flock, "Lost")
    assert [say(flock, "Again").reply for _ in range(2)] == ["1", "2"]
    assert "Lost" not in prompt_of(model.requests[-1])
    assert say(flock, "Again", "other").reply == "1"
    Journal(journal).forget_session("s")
    assert say(flock, "Again").reply == "3"


def test_a_fixed_stage_ahead_of_the_model_is_never_skipped():
    bot = FlockAgent("bot", input="message", output="reply")
    redact = Py("front", "message", "message", lambda i: {"message": i["message"].replace("1234", "****")})
    redact.router = DefaultRouter(hand_off=bot)
    flock = Flock(model=ScriptedModel(lambda _: {"reply": "ok"}), agents=[redact])
    assert [say(flock, "Card 1234").run.path for _ in range(2)] == [["front", "bot"]] * 2
    assert "1234" not in prompt_of(flock.model.requests[-1])


def test_a_routers_choice_passes_the_floor_on_and_its_fallback_does_not():
    front = FlockAgent("front", input="message", router=LLMRouter(fallback_agent="unsure"))
    agents = [front, constant("unsure", reply="Which card?"), constant("cards", reply="Blocked.")]
    flock = Flock(model=ScriptedModel([choice("cards", 0.1), choice("cards")]), agents=agents)
    paths = [say(flock, message).run.path for message in ("Block it", "The Visa", "Thanks")]
    assert paths == [["front", "unsure"], ["front", "cards"], ["cards"]]
    assert "Which card?" in prompt_of(flock.model.requests[1])


async def test_waiting_messages_keep_their_order():
    with OpenAIServer(lambda _: delayed(0.01, {"reply": "ok"})) as server:
        flock = desk(server.model())
        await asyncio.gather(*(flock.run_async("front", {"message": str(n)}, session="s") for n in range(8)))
    assert [request["messages"][-1]["content"][-1] for request in server.requests] == list("01234567")
