import json
from pathlib import Path

import pytest

from flock.definitions import json_schema

FLOCK = """\
format: 1
agents:
  - {part: shout, router: review}
  - {name: review, type: human, input: loud, output: "approved: bool"}
"""
PARTS = """
@agent(output="loud")
def shout(text: str) -> str:
    return text.upper()

few = {"shout": shout}
"""


@pytest.fixture(autouse=True)
def files(flockctl):
    Path("flock.yaml").write_text(FLOCK)
    flockctl.write(PARTS, "parts.py")


@pytest.mark.parametrize("parts", ["parts.py", "parts.py:few"])
def test_a_yaml_flock_runs_pauses_and_resumes(flockctl, parts):
    paused = flockctl("run", "flock.yaml", "--parts", parts, "--set", "text=hi")
    assert paused.exit_code == 3
    assert f"--parts {parts}" in paused.stderr
    resumed = flockctl("resume", "flock.yaml", paused.rows[0]["run_id"], "--parts", parts, "--set", "approved=yes")
    assert (resumed.rows[0]["approved"], resumed.rows[0]["path"]) == (True, ["shout", "review"])


def test_check_and_graph_read_yaml(flockctl):
    assert flockctl("check", "flock.yaml", "--parts", "parts.py").rows[0]["ok"]
    assert "review" in flockctl("graph", "flock.yaml", "--parts", "parts.py").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["flock.yaml"], "flock.yaml, line 3: the part 'shout' is missing"),
        (["flock.yaml", "--parts", "private.py"], "the part 'shout' is missing"),
        (["flock.yaml", "--parts", "gone.py"], "--parts gone.py does not exist"),
        (["flock.yaml", "--parts", "parts.py:shout"], "has no dict called 'shout'"),
        (["flock.yaml:review"], "give --start"),
        (["gone.yml"], "gone.yml cannot be read"),
    ],
)
def test_a_mistake_is_bad_usage(flockctl, arguments, message):
    flockctl.write(PARTS + "__all__ = ['few']", "private.py")
    result = flockctl("run", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_file_that_needs_trust_runs_and_resumes_with_the_flag(flockctl):
    Path("flock.yaml").write_text(FLOCK + "journal: runs.journal")
    arguments = ("run", "flock.yaml", "--parts", "parts.py", "--set", "text=hi")
    refused = flockctl(*arguments)
    assert (refused.exit_code, Path("runs.journal").exists()) == (2, False)
    assert "flock.yaml, line 5" in refused.stderr
    paused = flockctl(*arguments, "--trust")
    assert (paused.exit_code, Path("runs.journal").exists()) == (3, True)
    assert "--parts parts.py --trust" in paused.stderr


def test_an_imported_function_is_a_part_only_if_listed(flockctl):
    router = "{type: conditional, condition_context_key: text, condition_callable: {part: mkdir}}"
    Path("flock.yaml").write_text(f"format: 1\nagents: [{{name: a, input: text, router: {router}}}]")
    Path("loose.py").write_text("from os import mkdir")
    Path("listed.py").write_text("from os import mkdir\n__all__ = ['mkdir']")
    refused = flockctl("run", "flock.yaml", "--parts", "loose.py", "--set", "text=made")
    assert ("the part 'mkdir' is missing" in refused.stderr, Path("made").exists()) == (True, False)
    flockctl("run", "flock.yaml", "--parts", "listed.py", "--set", "text=made")
    assert Path("made").is_dir()


def test_schema_prints_the_json_schema(flockctl):
    assert json.loads(flockctl("schema").stdout) == json_schema()
