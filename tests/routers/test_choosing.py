import json
import math

import pytest
from support.agents import Py, choice, constant, prompt_of

from flock import ContextOverflowError, Flock, FlockAgent, RoutingError, WiringError
from flock.agents import HandoffAgent
from flock.messages import Reply
from flock.routers import AgentRouter, DefaultRouter, LLMRouter
from flock.testing import ScriptedModel

both = pytest.mark.parametrize("Router", [LLMRouter, AgentRouter])


def run(router, replies):
    writer = Py("writer", "topic", description="Writes drafts.\n\nPrivate instructions.")
    agents = [Py("desk", "topic", router=router), writer, Py("editor", "topic"), Py("printer", "draft")]
    with ScriptedModel(replies) as model:
        return Flock(model=model, agents=agents).run("desk", {"topic": "bees"}), model.requests


def offered(request):
    return request.schema.json["properties"]["next_agent"]["enum"]


@both
def test_the_candidates_are_the_other_agents_whose_inputs_can_be_met(Router):
    result, (request,) = run(Router(), [choice("editor", 0.8)])
    decision = result.run.steps[0].hand_off
    assert (result.run.path, decision.confidence, decision.reasoning) == (["desk", "editor"], 0.8, "It fits.")
    assert offered(request) == ["writer", "editor", "finish"]
    assert (
        "bees" in prompt_of(request) and "Writes drafts." in prompt_of(request) and "Private" not in prompt_of(request)
    )


@both
def test_the_model_may_finish_unless_told_not_to(Router):
    assert run(Router(), [choice("finish")])[0].run.path == ["desk"]
    _, requests = run(Router(allow_finish=False, candidates=["editor", "writer"]), [choice("finish"), choice("writer")])
    assert offered(requests[0]) == ["editor", "writer"]


@both
@pytest.mark.parametrize(
    "reply", [choice("researcher"), choice("printer"), "Someone good, I think.", choice("writer", 80)]
)
def test_it_asks_again_and_never_guesses(Router, reply):
    assert run(Router(), [reply, choice("writer")])[0].run.path == ["desk", "writer"]
    with pytest.raises(RoutingError, match="writer, editor") as raised:
        run(Router(), [reply] * 3)
    assert raised.value.run.usage.calls == 3


@both
def test_below_the_threshold_it_falls_back_or_is_unsure(Router):
    assert run(Router(fallback_agent="editor"), [choice("writer", 0.4)])[0].run.path == ["desk", "editor"]
    assert run(Router(confidence_threshold=0.4), [choice("writer", 0.4)])[0].run.path == ["desk", "writer"]
    assert run(Router(), [choice("finish", 0.4)])[0].run.status == "unsure"


def test_reading_an_unsure_result_warns():
    flock = Flock(
        model=ScriptedModel([choice("b", 0.1)]), agents=[constant("a", router=LLMRouter(), n=1), constant("b")]
    )
    with pytest.warns(UserWarning, match="unsure"):
        assert flock.run().n == 1


def test_a_supervisor_sees_what_has_run():
    model = ScriptedModel([choice("worker"), choice("finish")])
    agents = [
        FlockAgent("boss", router=LLMRouter()),
        constant("worker", router=DefaultRouter(hand_off="boss"), report="42"),
    ]
    Flock(model=model, agents=agents).run()
    assert "boss, worker, boss" in prompt_of(model.requests[1]) and "42" in prompt_of(model.requests[1])


def test_a_router_has_its_own_model_settings_and_prompt():
    own = ScriptedModel([choice("writer")])
    run(LLMRouter(model=own, temperature=0.1, prompt='After {current_agent}, reply {"like": "this"}'), [])
    assert own.requests[0].settings == {"temperature": 0.1}
    assert 'After desk, reply {"like": "this"}' in prompt_of(own.requests[0])


def test_any_agent_can_decide():
    def decide(inputs):
        return choice(min(inputs["candidates"]) if inputs["feedback"] else "nobody")

    decider = Py("decider", "candidates, feedback", "next_agent, confidence, reasoning", decide)
    assert run(AgentRouter(agent=decider), [])[0].run.path == ["desk", "editor"]
    with pytest.raises(RoutingError, match="'stubborn'"):
        run(AgentRouter(agent=constant("stubborn", **choice("nobody"))), [])
    _, (request,) = run(AgentRouter(agent=HandoffAgent(description="Prefer editors.")), [choice("editor")])
    assert "Prefer editors." in prompt_of(request)


def test_confidence_comes_from_log_probabilities_where_there_are_any():
    def token(text, chance=1.0, **others):
        top = [{"token": other, "logprob": math.log(p)} for other, p in others.items()]
        return {"token": text, "logprob": math.log(chance), "top_logprobs": top}

    tokens = [token('{"next_agent": "'), token("wr", 0.2, w=0.1, editor=0.5, banana=0.2), token("iter"), token('",')]
    reply = Reply(json.dumps(choice("writer", 0.99)), logprobs=tokens)
    run_ = run(LLMRouter(), [reply])[0].run
    assert (run_.status, run_.steps[0].hand_off.confidence) == ("unsure", 0.375)


@pytest.mark.needs("chat_model")
def test_the_embedded_model_routes_with_a_measured_confidence():
    agents = [FlockAgent("desk", input="text", router=LLMRouter(allow_finish=False, confidence_threshold=0))]
    agents += [Py("cook", description="Food and cooking."), Py("mechanic", description="Cars and engines.")]
    flock = Flock(model="local/HuggingFaceTB/SmolLM2-135M-Instruct", agents=agents)
    step = flock.run("desk", {"text": "How do I cook food?"}).run.steps[0]
    stated = json.loads(step.effects[0].result.text)["confidence"]
    assert step.hand_off.next_agent in ("cook", "mechanic") and 0 < step.hand_off.confidence != stated


def test_examples_are_shown_as_turns_if_their_agent_is_on_offer():
    examples = [({"text": "Write it"}, {"next_agent": "writer"}), ({"text": "Gone"}, {"next_agent": "retired"})]
    model = ScriptedModel([choice("writer")])
    desk = FlockAgent("desk", input="text", router=LLMRouter(examples=examples))
    Flock(model=model, agents=[desk, FlockAgent("writer")]).run("desk", {"text": "Now"})
    _, shown, decided, asked = (message["content"] for message in model.requests[0].messages)
    assert (shown, asked) == ("text: Write it", "text: Now") and decided.startswith('{"next_agent": "writer"')
    with pytest.raises(WiringError, match="a pair like"):
        LLMRouter(examples=[({"text": "Write it"}, {"agent": "writer"})])


@both
def test_values_that_are_too_long_for_the_model_are_shown_in_part(Router):
    def reply(request):
        return ContextOverflowError("Too long.") if len(str(request.messages)) > 9000 else choice("editor")

    agents = [Py("desk", "topic", router=Router()), Py("editor", "topic")]
    model = ScriptedModel(reply)
    run = Flock(model=model, agents=agents).run("desk", {"topic": "Bees. " + "More. " * 20_000}).run
    assert run.path == ["desk", "editor"]
    assert "Bees." in prompt_of(model.requests[-1])
    assert [note.kind.partition(":")[0] for note in run.notes] == ["left_out"]
