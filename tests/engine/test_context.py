"""Every request fits the model."""

import json
import random

import pytest
from support.agents import prompt_of

from flock import ContextOverflowError, Flock, FlockAgent
from flock.agents import TextAgent
from flock.journal import Journal
from flock.modules import SummaryModule
from flock.testing import ScriptedModel, tool_call


class Strict(ScriptedModel):
    """Refuses what a provider would: too many tokens, and a tool call or a result without the other."""

    def __init__(self, reply, tokens, claims=None):
        super().__init__(reply)
        self._tokens, self._claims, self.refused = tokens, claims or tokens, 0

    def context_tokens(self):
        return self._claims

    async def complete(self, request, on_text=None):
        if len(json.dumps(request.messages, ensure_ascii=False).encode()) > 4 * self._tokens:
            self.refused += 1
            raise ContextOverflowError("Too long.", status=400)
        waiting = []
        for message in request.messages:
            assert (message["tool_call_id"] == waiting.pop(0)) if message["role"] == "tool" else not waiting
            waiting += [call["id"] for call in message.get("tool_calls", ())]
        assert not waiting and next(m["role"] for m in request.messages if m["role"] != "system") == "user"
        return await super().complete(request, on_text)


def reading(pages, **options):
    def page(n: int) -> str:
        return f"page {n} " + "words " * 1500 + ("The code is 7391. " if n == 3 else "") + "words " * 1800

    def reply(request):
        turn = len(model.requests)
        if turn <= pages:
            return tool_call("page", n=turn)
        return tool_call("read_result", search="the code is") if turn == pages + 1 else request.messages[-1]["content"]

    model = Strict(reply, 32_000, **options)
    return model, TextAgent("reader", tools=[page], max_turns=pages + 20)


def test_a_long_tool_loop_fits_keeps_its_task_and_can_read_back_an_early_fact(journal):
    model, reader = reading(120)
    result = Flock(model=model, agents=[reader], journal=journal).run(input={"message": "Find the code."})
    assert "7391" in result.reply and model.refused == 0
    assert all(request.messages[1]["content"] == "Find the code." for request in model.requests)
    assert [note.kind for note in Journal(journal).read(result.run.id).notes] == ["left_out"]
    pairs = zip(model.requests, model.requests[1:], strict=False)
    assert sum(new.messages[: len(old.messages)] != old.messages for old, new in pairs) < 120 / 2


def test_a_refused_prompt_is_shrunk_and_a_guessed_size_is_not_remembered():
    model, reader = reading(30, claims=200_000)
    flock = Flock(model=model, agents=[reader])
    assert "7391" in flock.run(input={"message": "Find the code."}).reply and 1 <= (refused := model.refused) <= 2
    model.requests.clear()
    assert "7391" in flock.run(input={"message": "Again."}).reply and model.refused == 2 * refused


def test_one_large_turn_does_not_push_out_the_users_earlier_words():
    model = Strict(lambda request: "long " * 20_000 if "essay" in request.messages[-1]["content"] else "Noted.", 8000)
    flock = Flock(model=model, agents=[TextAgent("bot")])
    for message in ("My name is Ada.", "Write an essay.", "What is my name?"):
        flock.run(input={"message": message}, session="s")
    assert "Ada" in prompt_of(model.requests[-1]) and model.refused == 0


@pytest.mark.parametrize("seed", range(12))
def test_requests_always_fit_and_are_well_formed(seed):
    rng = random.Random(seed)

    def text():
        return rng.choice(["word ", "漢字", "é"]) * int(2 ** rng.uniform(0, 15))

    def fetch(query: str) -> str:
        return text()

    def reply(request):
        if request.tools and rng.random() < 0.6:
            return [tool_call("fetch", query=text()[:3000]) for _ in range(rng.choice([1, 1, 2, 5]))]
        return {"reply": text()}

    model = Strict(reply, rng.choice([3000, 8000, 32_000]))
    flock = Flock(
        model=model, agents=[FlockAgent("bot", input="message", output="reply", tools=[fetch], cut_inputs=True)]
    )
    for _ in range(12):
        run = flock.run(input={"message": text()}, session="s").run
        assert run.status == ("exhausted" if "max_turns" in [note.kind for note in run.notes] else "finished")


def test_what_falls_out_is_summarised_once_in_a_session(journal):
    clerk = ScriptedModel(lambda request: f"Summary {len(clerk.requests)}.")
    model = Strict(lambda request: "Fine. " * 100, 4000)
    for turn in range(40):
        flock = Flock(model=model, agents=[TextAgent("bot")], modules=[SummaryModule(model=clerk)], journal=journal)
        flock.run(input={"message": f"<fact {turn}> " + "so " * 60}, session="s")
    summarised = "".join(map(prompt_of, clerk.requests))
    assert 1 < len(clerk.requests) < 15 and model.refused == 0
    assert f"Summary {len(clerk.requests)}." in prompt_of(model.requests[-1]) and "Summary 1." in summarised
    assert all(
        summarised.count(f"<fact {turn}>") == 1 or f"<fact {turn}>" in prompt_of(model.requests[-1])
        for turn in range(40)
    )
    assert sum(run.usage.calls for run in Journal(journal).runs()) == 40 + len(clerk.requests)


def test_running_out_of_turns_shows_on_the_step():
    def look() -> str:
        return "nothing"

    model = ScriptedModel(lambda request: tool_call("look") if request.tools else "I gave up.")
    run = Flock(model=model, agents=[TextAgent("bot", tools=[look], max_turns=2)]).run(input={"message": "Go"}).run
    assert [note.kind for note in run.steps[0].notes] == ["max_turns", "incomplete"]
