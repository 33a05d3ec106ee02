"""What keeps a long loop of tool calls under control."""

import asyncio
import itertools
from datetime import UTC, datetime, timedelta

import pytest
from support.acting import HELLO, by_round
from support.agents import prompt_of

from flock import Flock, FlockContext, Limits, WiringError, tool
from flock.agents import TextAgent
from flock.testing import ScriptedModel, tool_call
from flock.tools import Plan


@tool(read_only=True)
def look(page: int = 0) -> str:
    return f"Page {page} " * 200


def endings(model):
    return [
        request.messages[-1]["content"] if request.messages[-1]["role"] == "user" else "" for request in model.requests
    ]


@pytest.mark.parametrize("is_idempotent", [True, False])
def test_a_tool_that_runs_out_of_time_is_an_error_or_in_doubt(is_idempotent):
    began = []

    @tool(timeout=0.02, idempotent=is_idempotent)
    async def deploy() -> str:
        began.append(1)
        await asyncio.sleep(60)

    flock = Flock(model=by_round(tool_call("deploy"), "Done."), agents=[TextAgent("ops", tools=[deploy])])
    run = flock.run(input=HELLO).run
    if not is_idempotent:
        assert [question.kind for question in run.pending] == ["in_doubt"]
        run = flock.resume(flock.resume(run, {"run_again": True}).run, {"run_again": False, "result": "cut off"}).run
    assert (run.status, len(began)) == ("finished", 2 - is_idempotent) and "cut off" in prompt_of(
        flock.model.requests[-1]
    )
    with pytest.raises(WiringError, match="timeout is a timedelta"):
        tool(look, timeout="1 minute")


def test_a_reminder_ends_each_prompt_and_is_no_part_of_the_next_or_of_the_history():
    def count(context: FlockContext) -> str:
        context.set_variable("n", context.get_variable("n", 0) + 1)
        return str(context.get_variable("n"))

    desk = TextAgent("desk", tools=[count], reminder=lambda context: f"So far: {context.get_variable('n', 0)}")
    flock = Flock(model=ScriptedModel([tool_call("count"), tool_call("count"), "Done."]), agents=[desk])
    flock.run(input=HELLO, session="s")
    assert endings(flock.model) == ["So far: 0", "So far: 1", "So far: 2"]
    for earlier, later in itertools.pairwise(flock.model.requests):
        assert later.messages[: len(earlier.messages) - earlier.changing] == earlier.messages[:-1]
        assert earlier.messages[-1].keys() == {"role", "content"}
    assert "So far" not in str(flock.messages("s"))


def test_a_plan_outlasts_context_fitting_a_pause_and_the_turn(tmp_path):
    tasks = [{"text": "Read it all", "status": "doing"}, {"text": "Ship"}]
    script = [tool_call("update_plan", tasks=tasks), *(tool_call("look", page=n) for n in range(30)), tool_call("ship")]
    model = ScriptedModel([*script, "Shipped.", "Anything else?"])
    model.context_tokens = lambda: 2000
    desk = TextAgent("desk", tools=[Plan(), look, tool(lambda: "", name="ship", approval=True)], max_turns=50)
    flock = Flock(model=model, agents=[desk], journal=tmp_path / "runs.db")
    run = flock.resume(flock.run(input=HELLO, session="s").run, True).run
    flock.run(input=HELLO, session="s")
    assert set(endings(model)[1:]) == {"Your plan:\n[>] Read it all\n[ ] Ship"}
    assert run.state["flock.plan"][0] == tasks[0] and prompt_of(model.requests[-2]).count("Read it all") == 1


def stubborn(calls):
    return ScriptedModel(lambda request: next(calls) if request.tools else "I give up.")


@pytest.mark.parametrize("pages", [[0], [0, 1]])
def test_a_model_that_repeats_itself_is_told_and_then_stopped(pages):
    model = stubborn(tool_call("look", page=page) for page in itertools.cycle(pages))
    run = Flock(model=model).run(TextAgent("desk", tools=[look], max_turns=100), HELLO).run
    assert (run.status, run.usage.calls) == ("exhausted", len(pages) + 5)
    assert ["same calls" in ending for ending in endings(model)][-4:] == [False, True, True, False]


def test_a_model_that_waits_between_its_looks_is_not_repeating_itself():
    def poll(context: FlockContext) -> str:
        context.sleep(timedelta(hours=1))
        return "Not yet."

    flock = Flock(model=ScriptedModel([tool_call("poll")] * 7 + ["Done."]), agents=[TextAgent("desk", tools=[poll])])
    flock.run(input=HELLO)
    results = [flock.wake(datetime.now(UTC) + timedelta(hours=2))[0] for _ in range(7)]
    assert results[-1].reply == "Done."


@pytest.mark.parametrize(
    ("max_turns", "limits"), [(40, Limits()), (100, Limits(max_calls=6)), (100, Limits(max_tokens=150))]
)
def test_near_its_end_a_model_is_told_to_wrap_up_which_counts_as_running_out(max_turns, limits):
    pages = itertools.count()
    model = ScriptedModel(
        lambda request: "So far." if "Wrap up" in prompt_of(request) else tool_call("look", page=next(pages))
    )
    run = Flock(model=model, limits=limits).run(TextAgent("desk", tools=[look], max_turns=max_turns), HELLO).run
    assert (run.status, run.steps[0].outputs) == ("exhausted", {"reply": "So far."})
