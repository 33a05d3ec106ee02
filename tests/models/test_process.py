"""What importing, calling and exiting do to a fresh process."""

import os
import subprocess
import sys

import pytest
from support.model_calls import isolated  # noqa: F401
from support.servers import KEY, AnthropicServer, OpenAIServer

PRELUDE = """
import asyncio, atexit, sys, threading
from flock.messages import Request
from flock.models import Model

def call(on_text=None):
    return model.complete(Request([{"role": "user", "content": "Hi"}]), on_text)

model = Model(*sys.argv[1:])
"""


def run(code, server, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LITELLM_")}
    command = [sys.executable, "-c", PRELUDE + code, server.default_model, server.url, KEY]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=cwd, env=environment)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_heavy_packages_load_only_when_needed(tmp_path):
    code = """
assert model.has_price()
assert not {"aiohttp", "tenacity", "litellm"} & sys.modules.keys()
asyncio.run(call())
assert not {"tenacity", "litellm", "openai"} & sys.modules.keys()
"""
    with OpenAIServer(["ok"]) as server:
        run(code, server, tmp_path)


BACKGROUND = """
loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()
wait = lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()
"""
ENDINGS = {
    "three runs": "for _ in range(3): asyncio.run(call())",
    "loop left open": "asyncio.new_event_loop().run_until_complete(call())",
    "loops closed bluntly": """
for _ in range(3):
    loop = asyncio.new_event_loop()
    loop.run_until_complete(call())
    loop.close()
""",
    "background loop": BACKGROUND + "wait(call())",
    "background loop shut down": BACKGROUND + "atexit.register(lambda: wait(loop.shutdown_asyncgens())); wait(call())",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_process_ends_silently(ending, tmp_path):
    with OpenAIServer() as server:
        run(ENDINGS[ending], server, tmp_path)
    assert server.requests


def test_litellm_loads_off_the_loop_fetches_nothing_and_is_silent(tmp_path):
    code = """
strays = []
def watch(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        strays.append(arguments[0])
        raise OSError("loopback only")
    if event == "import" and arguments[0] == "litellm._logging":
        assert threading.current_thread() is not threading.main_thread()
sys.addaudithook(watch)
for on_text in (None, [].append, None):
    asyncio.run(call(on_text))
assert not strays, strays
"""
    with AnthropicServer(["ok"] * 4) as server:
        run(code + BACKGROUND + "wait(call())", server, tmp_path)
    assert list(tmp_path.iterdir()) == []
