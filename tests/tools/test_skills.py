import pytest
from support.workspaces import GO, calling, shell, told

from flock import Flock, FlockAgent, WiringError
from flock.definitions import load_flock, save_flock
from flock.testing import tool_call
from flock.tools import Skills, Workspace

SKILL = """---
name: totals
description: >
  Adds up invoices --- use it for any sum.
license: MIT
allowed-tools: Bash(python:*)
metadata: {version: 1.0}
---
Run scripts/add.py.
---
See references/rules.md.
"""


def load(name="totals", **more):
    return tool_call("load_skill", name=name, **more)


@pytest.fixture
def skills(tmp_path):
    files = {"SKILL.md": SKILL, "scripts/add.py": "print(1 + 2)", "references/rules.md": "Round\ndown."}
    for name, text in files.items():
        (file := tmp_path / "skills/totals" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    (tmp_path / "skills/README.md").write_text("No skill.")
    return tmp_path / "skills"


def test_descriptions_are_in_the_prompt_and_the_rest_comes_on_demand(skills):
    agent = calling([Skills(skills)], load())
    text = Flock().run(agent, GO).reply
    prompt = str(agent.model.requests[0].messages)
    assert "- totals: Adds up invoices --- use it for any sum." in prompt and "add.py" not in prompt
    assert "Run scripts/add.py." in text and "\nreferences/rules.md\n" in text and "Round" not in text
    assert told([Skills(skills)], load(file="references/rules.md", start=2)) == ["down."]


def test_only_a_skills_own_files_are_loaded(skills):
    (skills / "totals/link").symlink_to(skills / "README.md")
    unknown, *outside = told([Skills(skills)], load("total"), load(file="../README.md"), load(file="link"))
    assert "Did you mean 'totals'" in unknown and all("leads out" in said for said in outside)


def test_the_step_cache_serves_no_old_file(skills, journal):
    agent = calling([Skills(skills)], load(file="references/rules.md"), pure=True)
    flock = Flock(agents=[agent], journal=journal, cache=True)
    flock.run(input=GO)
    (skills / "totals/references/rules.md").write_text("Round up.")
    assert flock.run(input=GO).reply == "Round up."


@pytest.mark.needs("sandbox")
@pytest.mark.parametrize("place", ["work", "."])
def test_scripts_run_in_the_shell_which_cannot_change_them(skills, tmp_path, place):
    script = skills / "totals/scripts/add.py"
    text, ran, changed = told(
        [Workspace(tmp_path / place), Skills(skills)], load(), shell(f"python {script}"), shell(f"echo > {script}")
    )
    assert str(skills / "totals") in text and ran == "3" and "Read-only" in changed


@pytest.mark.needs("sandbox")
def test_a_link_in_a_skills_place_is_not_mounted(skills, tmp_path):
    work = tmp_path / "work"
    (tmp_path / "private/totals").mkdir(parents=True)
    (tmp_path / "private/totals/secret").write_text("swordfish")
    work.mkdir()
    tools = [Workspace(work), Skills(skills.rename(work / "skills"))]
    said = told(
        tools, shell("mv skills old; ln -s ../private skills"), shell("cat skills/totals/secret"), load(file="secret")
    )
    assert all("leads out" in text for text in said[1:])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("totals", "\ufeff" + SKILL.replace("\n", "\r\n")),
        ("404", "---\nname: 404\ndescription: no\n---"),
        ("résumé-2", "--- \nname: résumé-2\ndescription: 'When: asked'\n--- \n"),
    ],
)
def test_spellings_that_are_read(tmp_path, name, text):
    (tmp_path / name).mkdir()
    (tmp_path / name / "SKILL.md").write_bytes(text.encode())
    assert list(Skills(tmp_path).folders) == [name]


@pytest.mark.parametrize(
    ("front", "cause"),
    [
        ("name: totals\ndescription: Adds.", "between two lines"),
        ("name: totals\n---", "description"),
        ("name: totals\ndescription: ' '\n---", "description"),
        (f"name: totals\ndescription: {'x' * 1025}\n---", "1024"),
        ("name: Totals\ndescription: Adds.\n---", "pattern"),
        ("name: to--tals\ndescription: Adds.\n---", "pattern"),
        ("name: sums\ndescription: Adds.\n---", "that of its folder"),
        ("name: totals\ndescription: Use when: asked\n---", "line 3"),
        ("- totals\n---", "dictionary"),
    ],
)
def test_a_skill_that_breaks_the_format_is_named(skills, front, cause):
    (skills / "totals/SKILL.md").write_text(f"---\n{front}\n")
    with pytest.raises(WiringError, match=rf"(?s)totals/SKILL\.md: .*{cause}"):
        Skills(skills)


def test_a_folder_without_skills_is_refused(tmp_path):
    with pytest.raises(WiringError, match="no skills"):
        Skills(tmp_path / "missing")


def test_it_is_a_part_of_a_yaml_flock(skills, tmp_path):
    agent = FlockAgent("clerk", input="task", output="summary", tools=[Skills(skills)])
    parts = save_flock(Flock(agents=[agent]), file := tmp_path / "flock.yaml")
    assert list(load_flock(file, parts).agents["clerk"].tools[0].folders) == ["totals"]
