import pytest
from support.workspaces import GO, calling, edit, read, results, shell

from flock import Flock
from flock.testing import tool_call
from flock.tools import Skills, Workspace


@pytest.mark.needs("sandbox")
async def test_a_workspace_and_skills_work_across_a_pause(on_temporal, tmp_path, journal):
    (skill := tmp_path / "skills/notes").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: notes\ndescription: Takes notes.\n---\nBe brief.")
    tools = [Workspace(lambda context: tmp_path / context.run_id, approval="edit_file"), Skills(skill.parent)]
    calls = tool_call("load_skill", name="notes"), shell("echo one > a"), read("a"), edit("a", "one", "1")
    async with on_temporal(Flock(agents=[calling(tools, *calls)], journal=journal)) as flock:
        run = (await flock.run_async(input=GO, run_id="workspace")).run
        (tmp_path / "workspace/a").write_text("one more")
        loaded, _, text, refusal = results(await flock.resume_async(run, {"approved": True}))
    assert "Be brief." in loaded and text == "one\n" and "has changed since you read it" in refusal
