"""Flock's own files are for their user alone, a user's keys are not read, and a folder that is away costs nothing."""

import asyncio
import json
import os

import pytest

from flock import Flock, FlockError
from flock.journal import Journal
from flock.search import Knowledge, Memory
from flock.temporal.store import SharedStore

PEM = "-----BEGIN PRIVATE KEY-----\nmadeup\n-----END PRIVATE KEY-----\n"
KEYS = {
    "id_ed25519": "madeup",
    "deploy/prod.env": "TOKEN=madeup",
    "Credentials.JSON": '{"token": "madeup"}',
    "backup.txt": PEM,
    "robot.json": json.dumps({"private_key": PEM}),
    "aws.txt": "aws_secret_access_key = " + "madeup00" * 5,
}
DOCUMENTS = {
    "secrets.md": "A key starts with -----BEGIN PRIVATE KEY----- and is madeup.",
    "trade-secrets.txt": "Our recipe is madeup.",
}


def test_state_is_created_for_its_user_alone_and_outputs_are_not(flow, tmp_path):
    before = os.umask(0o022)
    try:
        flow.create("map", {"a.md": "Bees."})
        flow.run()
        knowledge = Knowledge(flow.root / "docs", embedder=False, index=flow.root / ".flock/search")
        knowledge.update()
        asyncio.run(SharedStore(str(flow.root / ".flock/store"), "run").stored([]))
    finally:
        os.umask(before)
    state = [flow.root / ".flock", *(flow.root / ".flock").rglob("*")]
    assert {".db", ".db-wal", ".db-owners", ".json"} <= {path.suffix for path in state}
    assert [path for path in state if path.stat().st_mode & 0o077] == []
    assert (flow.out / "a.summary.md").stat().st_mode & 0o044


def test_a_flow_leaves_out_keys_and_says_so(flow):
    flow.create("map", KEYS | DOCUMENTS)
    result = flow.run()
    assert (result.files, result.failures) == (len(DOCUMENTS), {})
    assert {warning.partition(":")[0] for warning in result.warnings if "credential" in warning} == {*KEYS}


def test_knowledge_leaves_out_keys_even_one_that_was_indexed_as_a_document(flow, tmp_path):
    flow.create("map", DOCUMENTS | {"backup.txt": "This is madeup."})
    knowledge = Knowledge(flow.root / "docs", embedder=False, index=tmp_path / "index")
    assert len(knowledge.search("madeup")) == 3
    flow.create("map", KEYS)
    with pytest.warns(UserWarning, match="credential"):
        assert {passage.path for passage in knowledge.search("madeup", 20)} == {*DOCUMENTS}
    assert knowledge.problems.keys() == KEYS.keys()


@pytest.mark.parametrize("named", ["south/", "south/*.md", "docs/../south"])
def test_a_folder_that_is_away_stops_the_flow_and_costs_nothing(flow, named):
    flow.create("map", {"a.md": "Bees."}, f"Summarise `docs/` and `{named}`: `a.md` becomes `a.summary.md`.")
    flow.write("south/b.md", "Ants.")
    flow.run()
    outputs = flow.outputs()
    (flow.root / "south").rename(flow.root / "away")
    with pytest.raises(FlockError, match="which is not there"):
        flow.run()
    assert len(outputs) == 2 and flow.outputs() == outputs
    (flow.root / "away").rename(flow.root / "south")
    assert flow.calls() == 0


@pytest.mark.parametrize(
    "use",
    [
        Journal,
        Knowledge,
        Memory(embedder=False, shared=True).of,
        lambda path: Flock(journal=path),
        lambda path: Knowledge(".", index=path),
    ],
)
@pytest.mark.parametrize("path", ["", " "])
def test_an_empty_path_is_refused(use, path):
    with pytest.raises(FlockError, match="is empty"):
        use(path)
