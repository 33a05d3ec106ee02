"""A workspace's tools as a model calls them, on this file's own folders and server."""

import asyncio
import os
import socket
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from support import workspaces
from support.temporal import eventually
from support.workspaces import GO, calling, edit, read, results, shell, told, write

from flock import Flock, FlockAgent, RunCancelledError, StorageError, WiringError, tool
from flock.agents import MapAgent, TextAgent
from flock.definitions import load_flock, save_flock
from flock.journal import Journal
from flock.routers import ConditionalRouter
from flock.testing import ScriptedModel, tool_call
from flock.tools import Workspace, run_python

sandboxed = pytest.mark.needs("sandbox")
STALE = "has changed since you read it"


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "work").mkdir()
    (made / "a").write_text("one\ntwo\nthree\n")
    return made


@pytest.fixture
def tools(folder):
    return [Workspace(folder)]


def test_files_are_written_read_edited_listed_and_searched(tools, folder):
    (folder / ".git").mkdir()
    (folder / ".git/HEAD").write_text("two")
    said = told(
        tools,
        write("src/deep/b.py", "x = 'two'\n"),
        edit("a", "one\ntwo", r"\1 (two)"),
        read("a", start=2, end=2),
        read(folder / "a"),
        tool_call("list_files"),
        tool_call("list_files", path="src"),
        tool_call("search_files", text="two"),
        tool_call("search_files", text="(two", path="a"),
        tool_call("search_files", text="four"),
    )
    assert said[2:] == [
        "three",
        "\\1 (two)\nthree\n",
        "a\nsrc/deep/b.py",
        "src/deep/b.py",
        "a:1: \\1 (two)\nsrc/deep/b.py:1: x = 'two'",
        "a:1: \\1 (two)",
        "[Nothing.]",
    ]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (edit("a", "t", "T"), "not 2 times"),
        (edit("a", "four", "4"), "not 0 times"),
        (edit("a", "", "4"), "exactly once"),
        (edit("new/b", "", "4"), "No such file"),
        (read("a", start=0), "greater than 0"),
        (read("."), "Is a directory"),
        (write(".", "text"), "Is a directory"),
        (write("a/b", "text"), "Not a directory"),
        (write("x" * 300, "text"), "too long"),
        (tool_call("list_files", path="b"), "No such file"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(tools, folder, call, cause):
    assert cause in told(tools, call)[0]
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"a": "one\ntwo\nthree\n"}


def test_no_path_or_link_leads_out(tools, folder, tmp_path):
    (outside := tmp_path / "work-other").mkdir()
    (outside / "secret").write_text("swordfish")
    (folder / "door").symlink_to(outside)
    (folder / "link").symlink_to(outside / "secret")
    (folder / "dangling").symlink_to(outside / "new")
    for path in ("../work-other/secret", str(outside / "secret"), "door/secret", "link", "dangling", "door/x/y"):
        calls = read(path), write(path, "x"), edit(path, "sword", "x"), tool_call("list_files", path=path)
        assert all("leads out of the folder" in said for said in told(tools, *calls))
    assert told(tools, tool_call("search_files", text="sword")) == ["[Nothing.]"]
    assert {file.name: file.read_text() for file in outside.iterdir()} == {"secret": "swordfish"}


def test_a_link_within_the_folder_is_followed_and_kept(tools, folder):
    (folder / "link").symlink_to("a")
    (folder / "loop").symlink_to("loop")
    assert "levels of symbolic links" in told(tools, edit("link", "one", "1"), read("loop"))[1]
    assert (folder / "link").is_symlink() and (folder / "a").read_text().startswith("1\n")


def test_a_folder_that_becomes_a_link_meanwhile_is_not_entered(tools, folder, tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    (folder / "sub").mkdir()
    mkdir = os.mkdir

    def swapping(name, *args, **options):
        if name == "sub":
            (folder / "sub").rmdir()
            (folder / "sub").symlink_to(outside)
        mkdir(name, *args, **options)

    monkeypatch.setattr(os, "mkdir", swapping)
    assert told(tools, write("sub/b", "x"))[0].startswith("Error")
    assert not list(outside.iterdir())


def test_pipes_and_huge_or_binary_files_are_refused_and_not_searched(tools, folder, journal):
    os.mkfifo(folder / "pipe")
    (folder / "binary").write_bytes(b"one\0")
    (folder / "latin").write_bytes(b"one \xe9")
    (folder / "huge").touch()
    os.truncate(folder / "huge", 1 << 34)
    (folder / os.fsdecode(b"odd\xff")).write_text("five")
    calls = [call for name in ("pipe", "binary", "huge") for call in (read(name), write(name, "x"))]
    assert all("not a text file under 20 MB" in said for said in told(tools, *calls))
    assert "'utf-8' codec" in told(tools, read("latin"))[0]
    agent = calling(tools, tool_call("search_files", text="one"), tool_call("list_files"))
    found, listed = results(Flock(journal=journal).run(agent, GO))
    assert found == "a:1: one" and "odd" in listed


def test_a_long_file_is_shortened_and_read_by_range(tools, folder):
    (folder / "log").write_text("".join(f"line {number}\n" for number in range(1, 100_001)))
    whole, part = told(tools, read("log"), read("log", start=50_000, end=50_001))
    assert len(whole) < 51_000 and "characters left out" in whole
    assert part == "line 50000\nline 50001"


def test_a_file_keeps_its_mode_owner_and_line_endings(tools, folder):
    (file := folder / "a").write_bytes(b"one\r\ntwo\r\nmixed\nend")
    file.chmod(0o775)
    if os.getuid() == 0:
        os.chown(file, 1234, 1234)
    before = file.stat()
    assert told(tools, read("a"), edit("a", "one\ntwo", "1\n2"))[0] == "one\ntwo\nmixed\nend"
    assert file.read_bytes() == b"1\r\n2\r\nmixed\nend"
    told(tools, write("a", "x\ny\n"))
    assert file.read_bytes() == b"x\r\ny\r\n"
    assert (file.stat().st_mode, file.stat().st_uid) == (before.st_mode, before.st_uid)


def test_a_write_that_fails_leaves_the_old_file(tools, folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space left" in told(tools, write("a", "new"))[0]
    assert (folder / "a").read_text() == "one\ntwo\nthree\n"
    assert os.listdir(folder) == ["a"]


def test_runs_that_edit_one_file_at_once_lose_nothing(tools, folder):
    (folder / "a").write_text("abcdefgh")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda letter: told(tools, edit("a", letter, letter.upper())), "abcdefgh"))
    assert (folder / "a").read_text() == "ABCDEFGH"


def test_a_file_that_changed_since_it_was_read_must_be_read_again(tools, folder):
    def meanwhile():
        (folder / "a").write_text("one\nTWO\nthree\n")
        return edit("./a", "one", "1")

    said = told(tools, read("a"), meanwhile, write("a", "x"), read("a"), edit("a", "one", "1"), edit("a", "1", "I"))
    assert [STALE in text for text in said] == [False, True, True, False, False, False]
    assert (folder / "a").read_text() == "I\nTWO\nthree\n"


@pytest.mark.parametrize("is_changed", [True, False])
def test_what_was_read_is_known_after_a_kill(tools, folder, journal, is_changed):
    assert subprocess.run([sys.executable, workspaces.__file__, folder, journal]).returncode == -9
    eventually(lambda: Journal(journal).summary("r").status != "running")
    if is_changed:
        (folder / "a").write_text("one more")
    agent = calling(tools, read("a"), write("b", "b"), edit("a", "one", "1"))
    assert (STALE in results(Flock(agents=[agent], journal=journal).resume("r"))[2]) == is_changed


@pytest.mark.parametrize("call", ["replace", "unlink"], ids=["before the renaming", "after the renaming"])
def test_a_write_that_a_kill_cut_off_is_repeated_and_leaves_no_draft_in_view(tools, folder, journal, call):
    program = f"""
import os
from flock import Flock
from flock.tools import Workspace
from support.workspaces import GO, calling, read, write
os.{call} = lambda *anything, **options: os._exit(9)
agent = calling([Workspace({str(folder)!r})], read("a"), write("a", "new"))
Flock(agents=[agent], journal={str(journal)!r}).run(input=GO, run_id="r")
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parent.parent).returncode == 9
    eventually(lambda: Journal(journal).summary("r").status != "running")
    looks = tool_call("list_files"), tool_call("search_files", text="new")
    agent = calling(tools, read("a"), write("a", "new"), *looks)
    assert results(Flock(agents=[agent], journal=journal).resume("r"))[1:] == ["Wrote a.", "a", "a:1: new"]


def test_what_was_read_is_known_in_later_turns_of_that_session(tools, folder, journal):
    def turn(call, session):
        return Flock(agents=[calling(tools, call)], journal=journal).run(input=GO, session=session).reply

    turn(read("a"), "first")
    turn(tool_call("list_files"), "first")
    (folder / "a").write_text("one more")
    assert STALE in turn(edit("a", "one", "1"), "first")
    assert turn(edit("a", "one", "1"), "second") == "Wrote a."


def test_the_step_cache_serves_nothing_stale(tools, folder, journal):
    calls = read("a"), tool_call("search_files", text="o"), tool_call("list_files"), write("b", "x")
    flock = Flock(agents=[calling(tools, *calls, pure=True)], journal=journal, cache=True)
    flock.run(input=GO)
    (folder / "a").write_text("other")
    (folder / "b").rename(folder / "c")
    assert results(flock.run(input=GO)) == ["other", "a:1: other", "a\nc", "Wrote b."]
    assert (folder / "b").exists()


def test_each_owner_gets_a_folder(tmp_path):
    tools = [Workspace(lambda context: tmp_path / "owners" / context.owner)]
    told(tools, write("note", "Ada's"), owner="ada")
    assert told(tools, tool_call("list_files"), owner="bob") == ["[Nothing.]"]
    for owner in (".", "..", "ada/", "./ada", "bob/../ada", "ada/inner", "('acme', 'ada')", str(tmp_path)):
        assert "no workspace" in told(tools, tool_call("list_files"), owner=owner)[0]
    assert (tmp_path / "owners/ada/note").read_text() == "Ada's"


def test_each_row_of_a_batch_gets_a_folder(tmp_path, journal):
    agent = calling([Workspace(lambda context: tmp_path / "runs" / context.run_id)], write("note", "x"))
    list(Flock(agents=[agent], journal=journal).run_batch(inputs=[GO, {"message": "Again."}]))
    assert len(list(tmp_path.glob("runs/*/note"))) == 2


def test_tools_are_chosen_and_approved_by_name(folder):
    agent = calling([Workspace(folder, only=["read_file", "write_file"], approval="write_file")], write("b", "x"))
    flock = Flock(agents=[agent])
    run = flock.run(input=GO).run
    assert [schema.name for schema in agent.model.requests[0].tools] == ["read_file", "write_file"]
    assert run.status == "paused" and not (folder / "b").exists()
    flock.resume(run, {"approved": True})
    assert (folder / "b").exists()


def test_the_marks(tools):
    members = tools[0].members()
    assert [tool.name for tool in members if tool.acts] == ["write_file", "edit_file", "shell"]
    assert [tool.name for tool in members if tool.read_only] == ["list_files", "search_files"]
    assert [tool.name for tool in members if not tool.idempotent] == ["edit_file", "shell"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"only": ["shel"]}, "Did you mean 'shell'"),
        ({"approval": ["write"]}, "no tool 'write'"),
        ({"seconds": 0}, "seconds"),
        ({"path": ""}, "empty"),
        ({"network": ["pypi.org"]}, "True or False"),
    ],
)
def test_a_bad_option_is_named(folder, options, cause):
    with pytest.raises(WiringError, match=cause):
        Workspace(**{"path": folder} | options)


def test_it_is_a_part_of_a_yaml_flock(tools, tmp_path):
    file = tmp_path / "flock.yaml"
    parts = save_flock(Flock(agents=[FlockAgent("coder", input="task", output="summary", tools=tools)]), file)
    assert load_flock(file, parts).agents["coder"].tools[0].members() == tools[0].members()
    file.write_text("format: 1\nagents: [{name: coder, tools: [{part: workspace, approval: true}]}]")
    with pytest.raises(WiringError, match="set in Python"):
        load_flock(file, parts)


def test_without_a_sandbox_only_the_shell_is_refused(tools, folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    refusal, text = told(tools, shell("echo > b"), read("a", end=1))
    assert "bubblewrap" in refusal and "isolated" not in refusal
    assert (text, os.listdir(folder)) == ("one", ["a"])


@sandboxed
def test_the_shell_works_on_the_folder(tools, folder):
    said = told(
        tools,
        write("src/m.py", "print(6 * 7)"),
        shell("python src/m.py | awk '{print $1}' > src/out && git init -q && yes | head -1; echo é >&2; exit 3"),
        read("src/out"),
        read("a"),
        shell("sed -i s/two/2/ a"),
        edit("a", "one", "1"),
    )
    assert said[1:3] == ["y\né\nThe program ended with exit code 3.", "42\n"]
    assert STALE in said[5]


@sandboxed
def test_the_shell_reaches_nothing_else(tools, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_SECRET", "swordfish")
    (secret := tmp_path / "secret").write_text("swordfish")
    said = told(tools, shell(f"env; ln -s {secret} link; ln {secret} hard; cat link hard; echo > link"), read("link"))
    assert "swordfish" not in said[0] and "leads out" in said[1]
    assert secret.read_text() == "swordfish"


@sandboxed
def test_a_command_has_the_rights_of_the_folders_owner_and_no_more(tools, folder):
    (folder / "a").chmod(0)
    said = told(
        tools,
        shell("id -u"),
        shell("cat a"),
        shell("python -c 'import os; print(os.statvfs(\"/dev/null\").f_flag & 1)'"),
    )
    assert said[0] == str(os.getuid()) and "Permission denied" in said[1]
    if os.getuid() == 0:
        assert said[2] == "1"  # The machine's devices are root's, and so must be read-only.
        os.chown(folder, 1234, 1234)
        told(tools, shell("touch b"))
        assert (folder / "b").stat().st_uid == 1234


@sandboxed
def test_the_network_and_other_folders_are_granted(folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        call = shell(f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo reached")
        assert "refused" in told([Workspace(folder)], call)[0]
        assert told([Workspace(folder, network=True)], call) == ["reached"]
    call = shell(f"{sys.executable} -c 'import pytest; print(1)'; test -w {sys.prefix} || echo 2")
    assert told([Workspace(folder, mounts=sys.prefix)], call) == ["1\n2"]


@sandboxed
def test_time_and_output_are_capped(folder):
    slow, loud = told([Workspace(folder, seconds=2)], shell("echo begun; sleep 9"), shell("yes"))
    assert slow == "begun\nThe program was stopped at its time limit."
    assert len(loud) < 11_000 and loud.endswith("output limit.")


@sandboxed
@pytest.mark.parametrize("name", ["shell", "run_python"])
async def test_cancelling_a_run_stops_its_command(tools, name):
    mark = uuid.uuid4().hex

    def is_running():
        return any(mark in (process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))

    code = f"import os; os.execv('/bin/sleep', [{mark!r}, '20'])"
    call = shell(f"(exec -a {mark} sleep 20) & wait") if name == "shell" else tool_call(name, code=code)
    flock = Flock(agents=[calling([*tools, run_python], call)])
    running = asyncio.create_task(flock.run_async(input=GO, run_id="r"))
    await asyncio.to_thread(eventually, is_running)
    await flock.cancel_async("r")
    with pytest.raises(RunCancelledError):
        await running
    async with asyncio.timeout(4):
        while is_running():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("is_undone", [False, True])
def test_a_restarted_fan_out_repeats_an_edit_only_if_it_has_been_undone(folder, is_undone):
    calls = [edit("a", "three", "more\nthree"), tool_call("check"), "Done."]
    model = ScriptedModel(lambda request: calls[sum(message["role"] == "tool" for message in request.messages)])
    tools = [Workspace(folder), tool(lambda: "", name="check", approval=True)]
    flock = Flock(model=model, agents=[MapAgent("each", agent=TextAgent("coder", input="item", tools=tools))])
    run = flock.run(input={"items": ["x"]}).run
    if is_undone:
        (folder / "a").write_text("one\ntwo\nthree\n")
    flock.resume(run.id, restart_at="each")
    assert (folder / "a").read_text() == "one\ntwo\nmore\nthree\n"


@pytest.mark.parametrize(
    "first", [[edit("a", "two", "2"), edit("a", "two", "one\ntwo")], [edit("a", "two", "one\ntwo")]]
)
def test_a_retry_makes_an_edit_that_failed_or_was_undone_although_its_text_stands_elsewhere(folder, first):
    again = [write("a", "one\ntwo\n"), edit("a", "two", "one\ntwo")]
    model = ScriptedModel([*first, "Bad.", *again, "Good."])
    retry = ConditionalRouter(condition_context_key="reply", expected_string="Good.", retry_on_failure=True)
    Flock(model=model).run(TextAgent("coder", tools=[Workspace(folder)], router=retry), {"message": "Go."})
    assert (folder / "a").read_text() == "one\none\ntwo\n"


@pytest.mark.parametrize(
    ("later", "text", "told"),
    [
        ([edit("a", "# new\none", "one")], "one\n# new\ntwo\n", "has this edit already"),
        ([edit("a", "# new\ntwo", "# new\n# more\ntwo")], "# new\none\n# new\n# more\ntwo\n", "no longer next to"),
    ],
)
def test_a_retry_knows_its_edit_whatever_else_has_changed(folder, later, text, told):
    (folder / "a").write_text("# new\none\ntwo\n")
    same = edit("a", "two", "# new\ntwo")
    model = ScriptedModel([same, *later, "Bad.", same, "Good."])
    retry = ConditionalRouter(condition_context_key="reply", expected_string="Good.", retry_on_failure=True)
    Flock(model=model).run(TextAgent("coder", tools=[Workspace(folder)], router=retry), {"message": "Go."})
    assert (folder / "a").read_text() == text and told in model.requests[-1].messages[-1]["content"]


def test_a_restart_knows_an_edit_whose_result_was_lost(folder, journal, monkeypatch):
    def replace_and_stop(*paths, **folders):
        replace_file(*paths, **folders)
        monkeypatch.setattr(os, "replace", replace_file)
        raise StorageError("The disk is gone.")

    check = tool(lambda: "", name="check", approval=True)
    same = edit("a", "three", "more\nthree")
    model = ScriptedModel([same])
    flock = Flock(model=model, agents=[TextAgent("coder", tools=[Workspace(folder), check])], journal=journal)
    replace_file = os.replace
    monkeypatch.setattr(os, "replace", replace_and_stop)
    with pytest.raises(StorageError):
        flock.run(input={"message": "Go."}, run_id="r")
    flock.model = ScriptedModel([tool_call("check"), same, "Done."])
    flock.resume(flock.resume("r").run, {"run_again": False})
    flock.resume("r", restart_at="coder")
    assert (folder / "a").read_text() == "one\ntwo\nmore\nthree\n"
