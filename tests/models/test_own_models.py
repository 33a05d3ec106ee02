"""A model from another package: the tests that it must pass, and the entry point that gives it a name."""

import asyncio
import json
import os

import pytest
from support.model_calls import ask

from flock import Flock, FlockAgent, Model, WiringError
from flock.messages import Reply, Usage
from flock.testing import ModelTests


class Parrot:
    def __init__(self, name="parrot/grey"):
        self.name = name

    async def complete(self, request, on_text=None):
        await asyncio.sleep(0)
        text = json.dumps({"text": f"{self.name} at {request.settings.get('temperature')}"})
        if on_text:
            on_text(text)
        return Reply(text, usage=Usage(1, 5, 5, 0.25))

    def context_tokens(self):
        return 1234

    def has_price(self):
        return True

    def identity(self):
        return {"name": self.name}


class TestParrot(ModelTests):
    def make_model(self):
        return Parrot()


class Restless(Parrot):
    def identity(self):
        return {"at": os.urandom(8).hex()}


class Mute(Parrot):
    async def complete(self, request, on_text=None):
        return await super().complete(request)


class Meddling(Parrot):
    async def complete(self, request, on_text=None):
        request.messages.pop(0)
        return await super().complete(request, on_text)


class Stubborn(Parrot):
    async def complete(self, request, on_text=None):
        try:
            return await super().complete(request, on_text)
        except asyncio.CancelledError:
            return Reply("Too late.")


@pytest.mark.parametrize(
    ("faulty", "test", "complaint"),
    [
        (Restless, ModelTests.test_its_identity_is_json_that_stays_the_same, "no step would be reused"),
        (Mute, ModelTests.test_its_stream_adds_up_to_its_reply, "`on_text` got"),
        (Meddling, ModelTests.test_it_takes_content_in_parts, "changed the request's messages"),
        (Stubborn, ModelTests.test_it_can_be_cancelled, "CancelledError"),
    ],
)
def test_a_faulty_model_is_told_what_is_wrong(faulty, test, complaint):
    tests = ModelTests()
    tests.make_model = faulty
    with pytest.raises(AssertionError, match=complaint):
        test(tests)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (about := tmp_path / "aviary-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: aviary\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[flock.providers]\nparrot = {__name__}:Parrot\ndodo = builtins:len\n")
    monkeypatch.syspath_prepend(tmp_path)


def test_an_entry_point_gives_a_prefix_its_models(installed):
    result = Flock(model="parrot/grey").run(FlockAgent("echo", input="word", output="text"), {"word": "Hi"})
    assert (result.text, result.run.usage.cost) == ("parrot/grey at None", 0.25)


async def test_such_a_model_takes_the_usual_settings(installed):
    model = Model("parrot/green", temperature=0.5)
    assert "at 0.5" in (await model.complete(ask())).text
    assert (model.context_tokens(), model.has_price()) == (1234, True)
    assert model.identity()["provider"] == {"name": "parrot/green"}


def test_an_entry_point_that_gives_no_model_is_named(installed):
    with pytest.raises(WiringError, match="'dodo' gave a int"):
        Model("dodo/x")
