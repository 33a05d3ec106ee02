"""Files that people write, with their mistakes."""

import copy
import random

import pytest
import yaml
from jsonschema import Draft7Validator

from flock import FlockAgent, InputError, WiringError, agent, routers, tool
from flock.definitions import json_schema, load_flock
from flock.testing import ScriptedModel, tool_call

HEAD = "format: 1\nagents:\n  - name: a\n"
DESK = """\
format: 1
model: {part: model}
limits: {max_calls: 9, max_time: 1e3}
agents:
  - &common
    name: triage
    description: Café or cards?
    input: text
    output: {title: Verdict, fields: "team: Literal['cards', 'café']"}
    tools: [stock]
    evaluator: {temperature: 0, examples: [[{text: 2024-01-01}, {team: cards}]]}
    modules: [{type: assertions, rules: [{part: always}]}]
    router:
      - {type: conditional, condition_context_key: team, expected_string: café, success_agent: copy}
      - type: default
        hand_off: {next_agent: assign, add_description: Now.}
  - part: assign
    router: {type: conditional, condition_context_key: queue, check_exists: false, success_agent: every}
  - <<: *common
    name: copy
    model: {name: openai/a, price: [1, 2], fallbacks: [openai/b]}
  - {name: every, type: map, agent: copy}
  - {name: both, type: parallel, agents: [copy, {name: ask, type: human}]}
"""


def stock(item: str) -> int:
    return 3


@agent(output="queue")
def assign(team: str) -> str:
    return f"{team}-now"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, model="openai/a", trust=False):
        (tmp_path / "f.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        parts = {"stock": stock, "assign": assign, "always": lambda result: True, "model": model}
        return load_flock("f.yaml", parts | {"pay": tool(stock, approval=True), "Kind": FlockAgent}, trust=trust)

    return load


@pytest.mark.parametrize(
    "content", [DESK, DESK.replace("\n", "\r\n"), f"---\n{DESK}...\n", DESK.encode("utf-8-sig"), DESK.encode("utf-16")]
)
def test_a_written_file_runs(content, load):
    model = ScriptedModel([tool_call("stock", item="card"), {"team": "cards"}])
    flock = load(content, model)
    result = flock.run(input={"text": "Help"})
    assert (result.queue, result.run.path, flock.limits.max_time) == ("cards-now", ["triage", "assign"], 1000)
    assert model.requests[0].messages[1]["content"] == "text: 2024-01-01"
    assert flock.agents["copy"].description == "Café or cards?"
    assert assign.router is None


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "has `format: 1` and a list of `agents`"),
        ("agents: []", 1, "has `format: 1`"),
        ("format: 2\nnew: x", 1, "newer Flock"),
        ("format: 1\nagent: []", 2, "the flock has no key 'agent'. Did you mean 'agents'?"),
        ("format: 1\nagents:\n  - nme: a", 3, "agents[0] has no key 'nme'. Did you mean 'name'?"),
        ("format: 1\nagents:\n  - input: a", 3, "agents[0] needs the key 'name'"),
        (HEAD + "    input: a\n    input: b", 5, "'input' is given twice, first on line 4"),
        (HEAD + "  - name: a", 4, "Two agents are named 'a'"),
        (HEAD + "    pure: no", 4, 'Write "no" or false'),
        (HEAD + "    description: On", 4, 'Write "On" or true'),
        (HEAD + "    max_turns: 010", 4, "may read 010 in more than one way"),
        (HEAD + "    description: 1:30", 4, "may read 1:30"),
        (HEAD + "    max_turns: " + "9" * 5000, 4, "Write a finite number"),
        (HEAD + "    max_turns: 0", 4, "max_turns is out of range"),
        (HEAD + "    description: 1.10", 4, "must be text, but is 1.1. If that is text, put it in quotes"),
        (HEAD + "    description: {text}", 4, "put it in quotes"),
        (HEAD + "    description:", 4, "must be text, but is empty"),
        ("format:\xa01\nagents: []", 1, "no-break space"),
        (f"```yaml\n{HEAD}```", 1, "Markdown fence"),
        (HEAD + "\tinput: a", 4, "there is a tab"),
        (HEAD + "    input: topic, n: int", 4, "Put text in quotes if it holds `: `"),
        (HEAD + "    input: 'n: itn'", 4, "Did you mean 'int'?"),
        (HEAD + "    input: *nowhere", 4, "undefined alias 'nowhere'"),
        (HEAD + "    <<: text", 4, "`<<` takes the alias of a mapping"),
        (HEAD + "    output: {title: A, fields: __base__}", 4, "cannot have the field '__base__'"),
        (HEAD + "    type: humna", 4, "Did you mean 'human'?"),
        (HEAD + "    router:\n      type: lmm", 5, "Did you mean 'llm'?"),
        (HEAD + "    router:\n      type: llm\n      candidate: [b]", 6, "Did you mean 'candidates'?"),
        (HEAD + "    router:\n      - b\n      - {type: conditional, condition_context_key: x}", 6, "one condition"),
        (HEAD + "    router: {type: conditional, number_mode: != }", 4, "starts with ! in quotes"),
        (HEAD + "    router: [" + "b, " * 33 + "]", 4, "at most 32 items"),
        (HEAD + "    model:\n      name: openai/a\n      api_key: sk-1", 6, "never holds a key"),
        (HEAD + "    model: {name: openai/a, extra: {aws_secret: x}}", 4, "never holds a key"),
        (HEAD + "    tools:\n      - stock\n      - stok", 6, "the part 'stok' is missing"),
        (HEAD + "    tools: [os.system]", 4, "the part 'os.system' is missing"),
        (HEAD + "    tools: [{part: pay, approval: false}]", 4, "a file cannot waive"),
        (HEAD + "    router: {part: stock}", 4, "must be an instance of FlockRouter, but is a function"),
        (HEAD + "  - part: Kind", 4, "must be an agent (an instance"),
        (HEAD + "---\nformat: 1", 4, "a file holds one flock"),
        (HEAD.encode() + b"    description: caf\xe9 au lait", 4, "not UTF-8"),
        (HEAD + "    description: éééééééééé\x1b\n\n\n", 4, "U+001B"),
        (HEAD + "    description: " + "[" * 5000, 4, "more than 50 deep"),
        (HEAD + "    tools: &loop [*loop]", 4, "an alias contains itself"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_a_mistake_names_its_file_line_and_cause(text, line, cause, load):
    with pytest.raises(WiringError) as raised:
        load(text)
    assert str(raised.value).startswith(f"f.yaml, line {line}: ")
    assert cause in str(raised.value)


@pytest.mark.parametrize(
    "setting",
    ["description: !!python/object/apply:os.mkdir [made]", "input: \"n: int = __import__('os').mkdir('made')\""],
)
def test_nothing_in_a_file_is_executed(setting, load, tmp_path):
    with pytest.raises(WiringError, match="line 4"):
        load(f"{HEAD}    {setting}")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "setting",
    [
        "model: {name: openai/a, api_base: 'http://localhost:1'}",
        "    model: {name: openai/a, fallbacks: [{name: anthropic/b, api_base: 'http://localhost:1'}]}",
        "    model: {name: anthropic/a, extra: {seed: 1, base_url: 'http://localhost:1'}}",
        "    model: huggingface/http://localhost:1",
        "    model: {name: 'huggingface/http://localhost:1'}",
        "    model: {name: openai/a, fallbacks: ['huggingface/http://localhost:1']}",
        "    evaluator: {extra: {base_url: 'http://localhost:1'}}",
        "    router: {type: llm, model: {name: openai/a, api_base: 'http://localhost:1'}}",
        "    router: {type: learned, input_field: text, embedder: 'huggingface/http://localhost:1'}",
        "    modules: [{type: assertions, rules: [Short.], model: {name: a, api_base: 'http://localhost:1'}}]",
        "temporal: localhost:1",
        "journal: ../runs.db",
        "journal: ~/runs.db",
        "journal: link/runs.db",
        "journal: .envrc",
    ],
)
def test_only_a_trusted_file_chooses_where_things_go(setting, load, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path.parent)
    with pytest.raises(WiringError, match=r"f\.yaml, line 4: .*--trust"):
        load(HEAD + setting)
    assert list(load(HEAD + setting, trust=True).agents) == ["a"]


def test_sampling_and_a_journal_in_the_folder_need_no_trust(load):
    flock = load(HEAD + "    evaluator: {temperature: 0, extra: {seed: 1}}\njournal: state/runs.db")
    assert (flock.agents["a"].evaluator.settings, flock.journal) == ({"temperature": 0, "seed": 1}, "state/runs.db")


@pytest.mark.parametrize(
    "model",
    [
        "[{name: a, api_key: sk-hidden}]",
        "{name: a, fallbacks: {name: b, api_key: sk-hidden}}",
        "{name: a, extra: {sources: [{api_key: sk-hidden}]}}",
    ],
)
def test_a_misplaced_key_is_refused_without_being_quoted(model, load):
    with pytest.raises(WiringError, match="line 4") as raised:
        load(f"{HEAD}    model: {model}", trust=True)
    assert "sk-hidden" not in str(raised.value)


def test_a_hash_in_a_sentence_is_not_taken_for_a_comment(load):
    with pytest.raises(WiringError, match="line 4: YAML would drop the text from #12 on"):
        load(HEAD + "    description: Reopen ticket #12 and apologise.")
    flock = load(HEAD + "    description: Be brief. # A remark.\n    input: text #another")
    assert (flock.agents["a"].description, flock.agents["a"].input) == ("Be brief.", "text")


def test_a_trusted_address_is_still_checked(load):
    with pytest.raises(WiringError, match=r"line 4: .*api_base must be"):
        load(HEAD + "    model: {name: openai/a, api_base: nowhere}", trust=True)


@pytest.mark.parametrize(("first", "levels"), [("x", 9), ("x" * 10_000, 3)], ids=["values", "characters"])
def test_aliases_cannot_blow_a_file_up(first, levels, load):
    lines = [f"k0: &a0 {first}", *(f"k{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(levels))]
    with pytest.raises(WiringError, match="with its aliases written out"):
        load("\n".join(lines))


def test_a_file_that_is_too_large_or_missing_is_refused(load):
    with pytest.raises(WiringError, match=r"f\.yaml is larger than 4 MiB"):
        load(HEAD + "#" * 2**22)
    with pytest.raises(InputError, match=r"gone\.yaml cannot be read"):
        load_flock("gone.yaml")


def test_agents_nested_as_deep_as_allowed_load(load):
    with pytest.warns(UserWarning, match="Two agents are named 'a'. The one on line 2 is now 'a_"):
        flock = load("format: 1\nagents: [" + "{name: a, type: map, agent: " * 46 + "b" + "}" * 46 + "]")
    assert len(flock.agents) == 46


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_loads_or_gets_a_line(seed, load):
    rng, messages = random.Random(seed), []
    for _ in range(50):
        data = yaml.safe_load(DESK)
        (holder, key), (other, other_key) = rng.sample(list(places(data)), 2)
        holder[key] = rng.choice([None, "", "x", -1, 2.0, True, [], {}, [[]], *[copy.deepcopy(other[other_key])] * 4])
        try:
            load(yaml.safe_dump(data))
        except WiringError as error:
            messages.append(str(error))
    assert messages
    assert all(message.startswith("f.yaml, line ") for message in messages)


def test_the_schema_is_valid_and_has_every_router_with_every_setting():
    Draft7Validator.check_schema(schema := json_schema())
    offered = [set(case["then"]["properties"]) - {"type"} for case in schema["definitions"]["link"]["else"]["allOf"]]
    configs = [getattr(routers, name) for name in routers.__all__ if name.endswith("Config")]
    assert [config for config in configs if set(config.model_fields) not in offered] == []


def test_among_many_merged_mappings_the_first_gives_a_key_its_value_and_line(load):
    bases = "      - {max_turns: 0}\n" + "      - {max_turns: 3}\n" * 2000
    with pytest.raises(WiringError, match=r"line 5: agents\[0\]\.max_turns is out of range"):
        load(f"{HEAD}    <<:\n{bases}")
