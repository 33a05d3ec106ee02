"""Dria's own files, malformed ones, and the command."""

import json
import re

import pytest
from click.testing import CliRunner
from support.servers import OpenAIServer, http_error
from support.sites import Site, page
from support.workflows import echo, file, given, out, ref, task

from flock import InputError, ModelError, RoutingError, WiringError
from flock.cli import main
from flock.testing import ScriptedModel, tool_call
from flock.workflows import load, run, to_flock, validate_workflow_json

FACTS = ["Kapadokya has fairy chimneys of eroded volcanic rock.", "Pottery is sold in the town of Avanos.", "A" * 30]


@pytest.fixture
def site(monkeypatch):
    """Stands in for Serper and for the pages that it finds."""
    pages = {"/search": page('{"organic": []}', "application/json"), "/page": page(FACTS[0], "text/plain")}
    with Site(pages) as site:
        monkeypatch.setenv("SERPER_API_KEY", "key")
        monkeypatch.setenv("SERPER_BASE_URL", site.url)
        monkeypatch.setenv("FLOCK_ALLOW_PRIVATE", site.host)
        yield site


def test_all_of_them_load_pass_the_check_and_save(samples, dria):
    paths = sorted(samples.glob("*.json"))
    assert len(paths) == 14
    for path in paths:
        assert to_flock(path).check().ok, path
        saved = load(path).to_dict()
        assert dria.validate_workflow_json(json.dumps(saved)) and load(saved) == load(path), path


ANSWER = {"keywords": ["light"], "my_answer": "a", "my_question": "q"}


@pytest.mark.parametrize(
    ("name", "replies", "result"),
    [
        ("simple", ["poem"], "poem \npoem \n"),
        ("post_process", ["a bc"], "# $C"),
        ("coder", ["fn"], '["fn"]'),
        ("multiple_steps", ["line"] * 20, json.dumps(["line"] * 20, separators=(",", ":"))),
        ("questions", ["x", "y", "z"], '["x","y","z"]'),
        ("users", ["A review."], ""),
        ("structured_openai", [ANSWER], json.dumps(ANSWER, separators=(",", ":")) + " \n"),
        ("custom_tool", [tool_call("calculator", lfs=1, rhs=2)], '{"name":"calculator","arguments":{"lfs":1,"rhs":2}}'),
        ("search", [], '{"organic":[]}'),
        ("all", ["Why?", tool_call("search", query="Why?")], '{"organic":[]}'),
    ],
)
def test_results(name, replies, result, samples, site):
    with ScriptedModel(replies) as model:
        text = run(samples / f"{name}.json", model=model)
    assert json.loads(text) == json.loads(result) if name == "custom_tool" else text == result


def test_the_check_points_at_the_flaws(samples):
    for name, flaw in {"users": "population", "search_agent_old": "'H'", "research_old": "content"}.items():
        assert flaw in str(to_flock(samples / f"{name}.json").check().warnings)
    assert not to_flock(samples / "questions.json").check().warnings


@pytest.mark.needs("embedder")
def test_insert(samples):
    best = run(samples / "insert.json", model=ScriptedModel(FACTS)).splitlines()[0]
    assert json.loads(best)["passage"] == FACTS[0]


def test_custom_tools_http(samples, site):
    workflow = load(samples / "custom_tools_http.json")
    workflow.config.custom_tools[0].url = f"{site.url}/page"
    assert run(workflow, model=ScriptedModel([tool_call("PriceFeedRequest")])) == FACTS[0]


@pytest.mark.needs("embedder")
def test_the_old_research_agents(samples, site):
    reading = ["query", tool_call("search", query="q"), "url", tool_call("scrape", url=f"{site.url}/page")]
    with ScriptedModel([*reading, "answer", "No", *reading, "answer", "Yes"]) as model:
        assert run(samples / "search_agent_old.json", "Why?", model) == "Yes"
    with pytest.raises(InputError, match="needs an input"):
        run(samples / "search_agent_old.json", model=ScriptedModel())
    with pytest.raises(RoutingError, match=r"goes to 'H'.*down"):
        run(samples / "search_agent_old.json", "Why?", ScriptedModel([ModelError("down")]))
    with pytest.raises(InputError, match=r"Task 'E'.*'content' is empty"):
        run(samples / "research_old.json", "Why?", ScriptedModel(reading * 3))


CONDITION = {"input": ref("size", "s"), "expression": "LessThan", "expected": "few", "target_if_not": "a"}
TOOL = {"name": "t", "description": "", "mode": "http_request", "url": "http://127.0.0.1", "method": "GET"}


@pytest.mark.parametrize(
    ("workflow", "path"),
    [
        ([], "expected an object"),
        ({"config": {}, "tasks": [], "steps": []}, "return_value"),
        (file(task("a"), max_steps="many"), "config.max_steps"),
        (file(task("a"), tools=["bing"]), "config.tools[0]"),
        (file(task("a"), custom_tools=[TOOL | {"url": "s3cret"}]), "config.custom_tools[0].url"),
        (file(task("a"), custom_tools=[TOOL | {"headers": "s3cret"}]), "config.custom_tools[0].headers"),
        (file(task("a"), memory={"n": [1]}), "external_memory.n"),
        (file(task("a"), task("b", operator="guess")), "tasks[1].operator"),
        (file(task("a"), task("a", "other")), "tasks[1].id"),
        (file(task("a", messages=None)), "tasks[0].messages"),
        (file(task("a", inputs=[given("x", "peek", index=-1)])), "tasks[0].inputs[0].value.index"),
        (file(task("a", outputs=[out("erase")])), "tasks[0].outputs[0].type"),
        (file(task("a", schema='{"type": 1}')), "tasks[0].schema"),
        (file(task("a"), steps=[{"source": "b", "target": "a"}]), "steps[0].source"),
        (
            file(task("a"), steps=[{"source": "a", "target": "a", "condition": CONDITION}]),
            "steps[0].condition.expected",
        ),
        (file(task("a"), returns={"input": [{"type": "read"}]}), "return_value.input[0].key"),
    ],
)
def test_a_malformed_file_gets_the_path_of_the_bad_key(workflow, path, tmp_path):
    (tmp_path / "w.json").write_text(text := json.dumps(workflow))
    with pytest.raises(WiringError, match=re.escape(f"w.json is malformed: {path}")) as caught:
        load(tmp_path / "w.json")
    assert "s3cret" not in str(caught.value) and not validate_workflow_json(text)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{\n"a": 1,}', "line 2"), (b"[" * 100_000, "nested"), (b'"\xe9"', "UTF-8"), (b'{"a": 1, "a": 2}', "two values")],
    ids=["comma", "depth", "encoding", "repeat"],
)
def test_a_file_that_is_not_json(content, message, tmp_path):
    (tmp_path / "w.json").write_bytes(content)
    with pytest.raises(WiringError, match=message):
        load(tmp_path / "w.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding, tmp_path):
    (tmp_path / "w.json").write_text(json.dumps(file(task("a", "é")), ensure_ascii=False), encoding)
    assert run(tmp_path / "w.json", model=echo()) == "é"


def test_the_command(tmp_path, monkeypatch):
    inputs = [given("q", "input"), given("k"), given("s", "pop")]
    (tmp_path / "w.json").write_text(json.dumps(file(task("a", "{q} {k} {s}", inputs), memory={"s": ["x"]})))
    monkeypatch.chdir(tmp_path)

    def flockctl(*arguments):
        return CliRunner().invoke(main, [*arguments, "--model", "openai/m"])

    with OpenAIServer([http_error(400), "done"]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        refused = flockctl("workflow", "w.json")
        assert refused.exit_code == 2 and "needs --input TEXT --set k=..." in refused.stderr
        failed = flockctl("workflow", "w.json", "--input", "hi", "--set", "k=1", "--set", 's=["y", "z"]')
        assert failed.exit_code == 1 and "flockctl resume w.json" in failed.stderr
        resumed = flockctl("resume", "w.json", json.loads(failed.stdout)["run_id"])
    assert server.requests[1]["messages"][0]["content"] == "hi 1 z"
    assert resumed.exit_code == 0 and json.loads(resumed.stdout)["return_value"] == "done"


def test_the_command_shows_only_the_return_value(tmp_path):
    (tmp_path / "w.json").write_text(json.dumps(file(task("a", "hi", operator="sample"))))
    row = json.loads(CliRunner().invoke(main, ["workflow", str(tmp_path / "w.json"), "--no-journal"]).stdout)
    assert row["return_value"] == "hi" and "__result" not in row


def test_json_text_in_place_of_a_path_is_not_echoed():
    with pytest.raises(WiringError, match=r"json\.loads") as raised:
        load(json.dumps(file(task("a", "secret"))))
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("\n", "empty"), ("```json\n{}\n```", "fence"), ('{\n  // a\n  "a": 1}', "comment"), ('{"a": [1,\n]}', "comma")],
)
def test_what_was_typed_around_the_json_is_named(tmp_path, text, cause):
    (tmp_path / "w.json").write_text(text)
    with pytest.raises(WiringError, match=f"not valid JSON: .*{cause}"):
        load(tmp_path / "w.json")
