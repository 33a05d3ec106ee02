"""Flows through a provider's batch API."""

import json
import shutil

import pytest
from support.batches import ChatBatches

from flock import Deferred, StillWaitingError
from flock.folders import run_flow

FILES = {"a.txt": "Ants.", "b.txt": "Bees.", "long.txt": "\n\n".join(f"Line {n}. " * 60 for n in range(30))}


@pytest.mark.parametrize("shape", ["map", "reduce"])
def test_a_flow_that_never_waits_ends_like_a_live_one_and_pays_once(flow, shape):
    flow.options = {"context_tokens": 2000}
    flow.create(shape, FILES)
    calls = flow.calls()
    live = flow.outputs()
    for state in ("out", ".flock"):
        shutil.rmtree(flow.root / state)

    with ChatBatches(flow.reply) as server:
        for _ in range(20):
            try:
                result = run_flow(flow.root, model=server.model(**flow.options), deferred=Deferred(wait=False))
                break
            except StillWaitingError:
                continue
        assert (result.failures, flow.outputs()) == ({}, live)
        assert len({json.dumps(body) for body in server.batched}) == len(server.batched) == calls
        assert (server.live, server.leftovers) == ([], [])


def test_the_command_defers(flow, monkeypatch):
    flow.create("map", {"a.txt": "Ants.", "b.txt": "Bees."})
    with ChatBatches(flow.reply) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert flow.command("flow", flow.root, "--deferred").exit_code == 0
    assert (server.sizes, len(flow.outputs())) == ([1, 2], 2)
