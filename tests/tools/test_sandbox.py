"""The guards, tried on this file's own files and server. Every program ends by itself should a guard fail."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import pytest

from flock import Flock, FlockAgent, InputError, WiringError
from flock.testing import ScriptedModel, tool_call
from flock.tools import run_python
from flock.tools.sandbox import Sandbox, SandboxError

pytestmark = pytest.mark.needs("sandbox")

FORKS = """
import os, time
started = 0
try:
    for _ in range(20):
        if os.fork() == 0:
            time.sleep(3)
            os._exit(0)
        started += 1
except OSError:
    pass
time.sleep(0.3)
print(started)
"""


def lingering(mark: str) -> str:
    """Starts a child that leaves its parent's session."""
    child = f"[sys.executable, '-c', 'import time; time.sleep(8)', {mark!r}]"
    return f"import subprocess, sys, time\nsubprocess.Popen({child}, start_new_session=True)\nprint('started')\n"


def running(mark: str) -> bool:
    return any(mark in (process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))


@pytest.mark.parametrize("isolated", [True, False])
def test_input_output_and_tracebacks(isolated: bool) -> None:
    done = Sandbox(isolated=isolated).run("import sqlite3, ssl\nprint(input()[::-1])\n1 / 0", "héllo\n")
    assert (done.stdout, done.exit_code, done.ok) == ("olléh\n", 1, False)
    assert 'File "/tmp/main.py", line 3' in done.stderr and "ZeroDivisionError" in done.stderr


def test_there_is_no_network() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"import socket; socket.create_connection({server.getsockname()}, 2)"
        assert "ConnectionRefusedError" in Sandbox().run(code).stderr
        assert Sandbox(isolated=False).run(code).ok


def test_there_is_no_environment(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("MY_SECRET", "swordfish")
    assert run_python("import os; print(set(os.environ) - {'LC_CTYPE'})") == "set()"


def test_the_users_files_are_out_of_reach(tmp_path: Path) -> None:
    (secret := tmp_path / "secret.txt").write_text("swordfish")
    code = f"import os; print([os.path.exists(p) for p in {[str(secret), __file__, pytest.__file__]}])"
    assert run_python(code) == "[False, False, False]"
    assert Sandbox(isolated=False).run_python(code) == "[True, True, True]"
    run_python(f"import os; os.makedirs({str(tmp_path)!r}); open({str(secret)!r}, 'w').write('changed')")
    assert secret.read_text() == "swordfish"


def test_only_the_scratch_folder_is_writable_and_it_is_not_kept() -> None:
    assert run_python("open('note', 'w').write('hi'); print(open('note').read())") == "hi"
    assert "FileNotFoundError" in run_python("open('note')")
    folders = "'/', '/dev', '/usr/lib', os.path.dirname(os.__file__), *site.getsitepackages()"
    assert run_python(f"import os, site; print([f for f in ({folders}) if os.access(f, os.W_OK)])") == "[]"
    assert run_python("import os; print(os.getuid() != 0)") == "True"


def test_the_scratch_folder_has_a_size() -> None:
    code = "for n in range(8):\n    with open(str(n), 'wb') as file: file.write(bytes(500_000))"
    assert "No space left" in Sandbox(scratch_mb=1).run(code).stderr


@pytest.mark.parametrize("isolated", [True, False])
def test_time_is_capped(isolated: bool) -> None:
    code = "import os, time; print('so far'); os.close(1); os.close(2); time.sleep(8)"
    done = Sandbox(seconds=1, isolated=isolated).run(code)
    assert (done.exceeded, done.stdout) == ("time", "so far\n")


def test_memory_is_capped_for_one_process_and_for_all() -> None:
    sandbox = Sandbox(memory_mb=128)
    assert "MemoryError" in sandbox.run("b'x' * 200_000_000").stderr
    assert sandbox.run("b'x' * 50_000_000").ok
    code = "import os, time\nos.fork(); os.fork()\nheld = b'x' * 50_000_000\ntime.sleep(5)"
    assert sandbox.run(code).exceeded == "memory"


def test_processes_are_capped_for_each_sandbox_apart() -> None:
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(Sandbox(processes=4).run_python, [FORKS, FORKS])) == ["3", "3"]
    assert Sandbox(processes=4, isolated=False).run(FORKS).exceeded == "processes"


def test_output_is_capped() -> None:
    code = "for _ in range(5000): print('x' * 999)"
    done = Sandbox(output_bytes=5000).run(code)
    assert (done.exceeded, len(done.stdout)) == ("output", 5000)
    shown = run_python(code)
    assert len(shown) < 11_000 and shown.endswith("stopped at its output limit.")


@pytest.mark.parametrize("ending", ["", "time.sleep(8)"])
def test_no_process_outlives_the_run(ending: str) -> None:
    mark = uuid.uuid4().hex
    assert Sandbox(seconds=1).run(lingering(mark) + ending).stdout == "started\n"
    assert not running(mark)


def test_no_process_outlives_its_caller() -> None:
    mark = uuid.uuid4().hex
    script = f"from flock.tools import run_python; run_python({lingering(mark) + 'time.sleep(8)'!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as caller:
        while not running(mark):
            assert caller.poll() is None
        caller.kill()
    deadline = time.monotonic() + 5
    while running(mark):
        assert time.monotonic() < deadline


def test_without_bubblewrap_it_refuses_unless_told_otherwise(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    failing = shutil.which("false")
    assert failing
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match=r"apt-get install bubblewrap.*isolated=False"):
        run_python("print(1)")
    assert Sandbox(isolated=False).run_python("print(1)") == "1"
    os.symlink(failing, tmp_path / "bwrap")
    with pytest.raises(SandboxError, match="user namespaces"):
        run_python("print(1)")


@pytest.mark.parametrize("caps", [{"seconds": 0}, {"memory_mb": 1.5}, {"processes": "4"}, {"isolated": None}])
def test_bad_caps_are_named(caps: dict[str, Any]) -> None:
    with pytest.raises(WiringError, match=next(iter(caps))):
        Sandbox(**caps)


def test_a_program_is_text() -> None:
    with pytest.raises(InputError, match="NoneType"):
        run_python(None)  # type: ignore[arg-type]


@pytest.mark.parametrize("offered", [run_python, Sandbox(seconds=5).run_python])
def test_it_is_an_ordinary_tool(offered: Any) -> None:
    model = ScriptedModel([tool_call("run_python", code="print(2 ** 70)"), {"answer": "done"}])
    Flock(model=model).run(FlockAgent("sums", input="question", output="answer", tools=[offered]), {"question": "?"})
    assert model.requests[1].messages[-1]["content"] == str(2**70)
