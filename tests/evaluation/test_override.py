import socket
from dataclasses import replace

import pytest

from flock import Flock, FlockAgent, FlockContext, FlockModule, Guard, ModelError, WiringError, agent
from flock.evaluation import evaluate, judge
from flock.models import Cascade
from flock.models.embeddings import Embedder
from flock.routers import LLMRouter
from flock.testing import ScriptedModel, override


def anything(request):
    known = {"passed": True, "confidence": 1, "next_agent": "inner"}
    return {name: known.get(name, "fake") for name in request.schema.json["properties"]} if request.schema else "fake"


def test_every_model_of_a_flock_is_the_one_given():
    real = ScriptedModel(name="real")

    class Swap(FlockModule):
        async def around_model(self, request, proceed, context):
            return await proceed(replace(request, model=real))

    @agent(output="last")
    def by_hand(note, context: FlockContext):
        return context.complete(note, model=real).text

    noter = FlockAgent("noter", input="text", output="note", model=Cascade([real, real]), modules=[Swap()])
    inner = Flock("inner", model=real, agents=[noter]).as_agent(router=by_hand)
    desk = FlockAgent("desk", input="text", output="topic", model=real, router=LLMRouter(model=real))
    flock = Flock(model=real, agents=[desk, inner], guards=[Guard(input="It is kind.", model=real)])
    with override(flock, ScriptedModel(anything)) as fake:
        assert flock.run("desk", {"text": "Hello"}).last == "fake"
        assert len(fake.requests) == 5
        assert evaluate(flock, [{"text": "Hello"}], judge("It is kind.", model=real)).cases[0].score == 1
    assert not real.requests
    assert flock.model is real
    with pytest.raises(ModelError, match="no reply"):
        flock.run("desk", {"text": "Hello"})


def test_a_hosted_embedder_is_refused():
    @agent(output="size: int")
    async def embed(text):
        return len(await Embedder("openai/text-embedding-3-small", api_base=base, api_key="none").embed_async([text]))

    flock = Flock(agents=[embed])
    with socket.create_server(("127.0.0.1", 0)) as listening:
        base = f"http://127.0.0.1:{listening.getsockname()[1]}"
        with override(flock, ScriptedModel()), pytest.raises(ModelError, match="no provider"):
            flock.run("embed", {"text": "Hello"})


def test_it_takes_one_model():
    with pytest.raises(WiringError, match="made of others"), override(Flock(), Cascade([ScriptedModel()] * 2)):
        pass
