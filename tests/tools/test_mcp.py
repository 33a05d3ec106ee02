import asyncio
import shlex
import socket
import subprocess
import sys

import psutil
import pytest
from starlette.responses import JSONResponse
from support import mcp_notes
from support.served import running, until

from flock import Flock, FlockAgent, WiringError
from flock.serve.access import AccessControl
from flock.testing import ScriptedModel, tool_call
from flock.tools import MCPError, mcp_tools

COMMAND = [sys.executable, mcp_notes.__file__]
KEY = "notes-0123456789"


@pytest.fixture(scope="module")
def tools():
    with mcp_tools(shlex.join(COMMAND), env={"NOTES_TOKEN": KEY, "NOTES_FOLDER": "/some/folder"}) as tools:
        yield tools


def caller(tools, name, arguments=None, **options):
    """A flock whose model calls one tool, and then says what it was told."""

    def script(request):
        last = request.messages[-1]
        return {"told": last["content"]} if last["role"] == "tool" else tool_call(name, **arguments or {})

    return Flock(agents=[FlockAgent("caller", output="told", tools=tools)], model=ScriptedModel(script), **options)


def told(tools, name, **arguments):
    return caller(tools, name, arguments).run().told


def test_a_model_is_offered_the_servers_schemas_and_gets_its_results(tools):
    flock = caller(tools, "add", {"a": 2, "b": 3})
    assert flock.run().told == "5"
    offered = flock.model.requests[0].tools[0]
    assert (offered.name, offered.description, offered.json["required"]) == ("add", "Add two numbers.", ["a"])
    (step,) = caller(tools, "repeat", {"text": "é" * 2_000_000}).run().run.steps
    assert step.effects[1].result == "é" * 2_000_000


def test_a_result_keeps_its_structured_content_and_images_and_says_nothing_twice(tools):
    assert told(tools, "vans") == 'Two vans.\n{"vans":[1,2]}'
    assert told(tools, "sort", words='["b", "a"]') == "a\nb"
    assert told(tools, "sound") == "[audio, not shown: audio/wav]"
    model = ScriptedModel([tool_call("picture"), {"told": "A picture."}])
    Flock(agents=[FlockAgent("caller", output="told", tools=tools)], model=model).run()
    assert model.requests[1].messages[-1]["content"][1]["image_url"]["url"] == "data:image/png;base64,iVBORw=="


def test_errors_go_back_to_the_model(tools):
    assert told(tools, "add", a="many").startswith("Error: MCPError: ")
    assert "no paper" in told(tools, "repeat", text="no paper", fail=True)


def test_the_environment_reaches_the_server_and_its_keys_go_no_further(tools, journal):
    assert caller(tools, "repeat", journal=journal).run().told == "[redacted] in /some/folder"
    assert caller(tools, "repeat", {"fail": True}, journal=journal).run().told.endswith("[redacted] in [redacted]")
    assert not any(KEY.encode() in file.read_bytes() for file in journal.parent.glob("journal.db*") if file.is_file())


def test_one_connection_serves_many_runs_on_any_loop(tools):
    flock = caller(tools, "process_id")

    async def many():
        return {result.told for result in await asyncio.gather(*(flock.run_async() for _ in range(30)))}

    assert asyncio.run(many()) == asyncio.run(many()) == {flock.run().told}


def test_a_dead_server_is_started_again_and_a_call_in_doubt_is_not_repeated(tools, tmp_path):
    assert "may have taken effect" in told(tools, "crash_once", marker=str(tmp_path / "marker"))
    process = psutil.Process(int(told(tools, "process_id")))
    process.kill()
    until(lambda: not process.is_running())
    assert int(told(tools, "process_id")) != process.pid


def test_an_idempotent_call_is_repeated_and_the_server_ends_with_its_tools(tmp_path):
    tools = mcp_tools(COMMAND, idempotent=["crash_once"])
    assert told(tools, "crash_once", marker=str(tmp_path / "marker")) == "survived"
    process = psutil.Process(int(told(tools, "process_id")))
    tools.close()
    assert not process.is_running()


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "del tools; gc.collect(); print(flush=True); input()"])
def test_no_server_outlives_its_use(ending):
    code = f"""if True:
        import gc, os, psutil, flock.tools
        tools = flock.tools.mcp_tools({COMMAND!r})
        print(psutil.Process().children()[0].pid, flush=True)
        input()
        {ending}"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as user:
        server = psutil.Process(int(user.stdout.readline()))
        print(file=user.stdin, flush=True)
        until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
        assert user.communicate("\n")[1] == ""


def http_server(**options):
    return running(AccessControl(mcp_notes.notes().streamable_http_app(**options), token=KEY))


def test_over_http_tools_are_chosen_approved_journaled_and_timed(journal):
    with http_server() as http:
        url, headers = str(http.base_url.join("/mcp")), {"Authorization": f"Bearer {KEY}\n"}
        tools = mcp_tools(url, headers=headers, only=["add", "nap", "repeat"], approval="add", prefix="n_", timeout=2)
        assert [tool.name for tool in tools] == ["n_add", "n_nap", "n_repeat"]
        assert told(tools, "n_repeat", text=KEY) == "[redacted]"
        assert "no answer in 2 s" in told(tools, "n_nap", seconds=60)
        flock = caller(tools, "n_add", {"a": 2}, journal=journal)
        paused = flock.run().run
        assert paused.pending[0].question == "Allow n_add(a=2)?"
        done = flock.resume(paused.id, True)
        assert [effect.result for effect in done.run.steps[0].effects if effect.kind == "tool"] == ["3"]
        with pytest.raises(WiringError, match="Did you mean 'add'"):
            mcp_tools(url, headers=headers, approval=["ad"])
        with pytest.raises(MCPError, match="HTTP 401"):
            mcp_tools(url)
    assert "could not be reached" in told(tools, "n_repeat", text="hello")
    tools.close()


def test_a_server_that_forgets_its_session_gets_a_new_one():
    inner, forgotten = mcp_notes.notes().streamable_http_app(), set()
    sessions = []

    async def older(scope, receive, send):
        """As a server from before 2026, which has sessions."""
        headers = dict(scope.get("headers", ()))
        if headers.get(b"mcp-method") == b"server/discover":
            return await JSONResponse({}, 400)(scope, receive, send)
        if session := headers.get(b"mcp-session-id"):
            sessions.append(session)
        return await (JSONResponse({}, 404) if session in forgotten else inner)(scope, receive, send)

    with running(older) as http, mcp_tools(str(http.base_url.join("/mcp"))) as tools:
        forgotten.update(sessions)
        assert told(tools, "add", a=1) == "2"
        assert len(set(sessions)) == 2


def test_a_server_that_cannot_be_used_gets_a_message_without_its_keys():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://user:{KEY}@127.0.0.1:{unused.getsockname()[1]}/mcp?key={KEY}"
        for server, options, kind, cause in [
            (url, {}, MCPError, "127.0.0.1:.* could not be reached"),
            (["no-such-program", KEY], {}, MCPError, "no-such-program could not be reached: .*No such file"),
            ([sys.executable, "-c", "pass"], {}, MCPError, "could not be reached"),
            (url, {"headers": {"X-Key": f"{KEY}\nx"}}, WiringError, "X-Key"),
            (COMMAND, {"env": {"KEY": None}}, WiringError, "KEY"),
            (COMMAND, {"headers": {"X-Key": KEY}}, WiringError, "URL"),
            ("", {}, WiringError, "command line"),
        ]:
            with pytest.raises(kind, match=cause) as raised:
                mcp_tools(server, **options)
            assert KEY not in f"{raised.value} {raised.value.__context__}"


@pytest.mark.parametrize(
    "server", ["API_KEY=sk-0123456789 python notes.py", "notes.test/mcp?key=sk-0123456789", {"command": "python"}]
)
def test_a_server_written_as_for_a_shell_or_another_client_is_refused_without_its_key(server):
    with pytest.raises(WiringError, match="env") as refusal:
        mcp_tools(server)
    assert "sk-" not in str(refusal.value)
