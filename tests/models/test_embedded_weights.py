"""Downloading, converting and loading the embedded model, and leaving the process afterwards."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener
from urllib.request import Request as HttpRequest

import pytest
from huggingface_hub import constants, snapshot_download
from tokenizers import Tokenizer

from flock.errors import ModelError
from flock.messages import Request
from flock.models import Model
from flock.models.embedded import loading
from flock.models.embedded.weights import fingerprint, gguf_file

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAM = """
import asyncio, sys
from flock.messages import Request
from flock.errors import ModelError
from flock.models import Model

settings = {"max_tokens": int(sys.argv[2]), "ignore_eos": True}
request = Request([{"role": "user", "content": "What is the capital of France?"}], settings=settings)
try:
    asyncio.run(Model(sys.argv[1]).complete(request, lambda text: print(text, end="", flush=True)))
except ModelError as error:
    sys.exit(f"affects_all={error.affects_all} {error}")
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture(scope="module")
def weights():
    constants.HF_HUB_DISABLE_TELEMETRY = True
    return Path(snapshot_download(REPO, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))


@pytest.fixture
def absent_hub():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@contextmanager
def program(source, tokens=8, **variables):
    command = [sys.executable, "-c", PROGRAM, f"local/{source}", str(tokens)]
    env = os.environ | {"FLOCK_THREADS": "1", "NO_PROXY": "127.0.0.1"} | variables
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


def run(source, **variables):
    with program(source, **variables) as child:
        out, err = child.communicate(timeout=300)
        return child.returncode, out, err


def interrupt(child):
    child.send_signal(signal.SIGINT)
    _, err = child.communicate(timeout=60)
    assert child.returncode == 130 and "Traceback" not in err


async def failure(source):
    with pytest.raises(ModelError) as caught:
        await Model(f"local/{source}").complete(Request([{"role": "user", "content": "Hi"}]))
    assert caught.value.affects_all
    return str(caught.value)


def test_tokens_match_the_original_tokenizer_and_the_port_needs_its_key(weights, monkeypatch):
    monkeypatch.setattr(loading.secrets, "token_urlsafe", lambda: "key")
    server = loading.load_server(gguf_file(REPO))
    original = Tokenizer.from_file(str(weights / "tokenizer.json"))

    def tokenize(text, key="key"):
        body = json.dumps({"content": text, "add_special": True}).encode()
        request = HttpRequest(f"{server.listening_address}/tokenize", body, {"Authorization": f"Bearer {key}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return json.load(response)["tokens"]

    for text in [
        "I'd pay £1,234.50 — DON'T you'LL   see?\n\n\tok  ",
        "naïve café e\u0301 日本語 مرحبا ½ ٣ 👩‍👩‍👧 \u00a0\u200b",
        '{"a": [1, 2.5e-3]}\r\n    def f(x):  12  return x**2',
        "<|im_start|>user\n hi<|im_end|>\n",
    ]:
        assert tokenize(text) == original.encode(text).ids
    assert server.listening_address.startswith("http://127.0.0.1:")
    with pytest.raises(HTTPError, match="401"):
        tokenize("hi", key="wrong")


def test_a_converted_model_needs_no_network_and_is_quiet(absent_hub):
    gguf_file(REPO)
    status, out, err = run(REPO, HF_ENDPOINT=absent_hub)
    assert (status, err) == (0, "") and "Paris" in out


def test_ctrl_c_ends_a_generation():
    with program(gguf_file(REPO), tokens=8000) as child:
        assert child.stdout.read(1)
        interrupt(child)


def test_an_interrupted_conversion_is_done_again_once(weights, tmp_path):
    with program(weights, FLOCK_CACHE=str(tmp_path)) as child:
        assert "Converting" in child.stderr.read(12)
        interrupt(child)
    assert not list(tmp_path.rglob("*.gguf"))

    with (
        program(weights, FLOCK_CACHE=str(tmp_path)) as one,
        program(weights, FLOCK_CACHE=str(tmp_path)) as two,
    ):
        results = [child.communicate(timeout=300) for child in (one, two)]
    assert all("Paris" in out for out, _ in results)
    assert sum("Converting" in err for _, err in results) == 1
    assert [file.suffix for file in tmp_path.glob("models/*") if file.suffix != ".lock"] == [".gguf"]


def test_ctrl_c_ends_a_stalled_download(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(60)
        address = f"http://127.0.0.1:{hub.getsockname()[1]}"
        with program(REPO, HF_ENDPOINT=address, FLOCK_CACHE=str(tmp_path)) as child, hub.accept()[0]:
            interrupt(child)


def test_no_network_is_explained(absent_hub, tmp_path):
    status, _, err = run(REPO, HF_ENDPOINT=absent_hub, FLOCK_CACHE=str(tmp_path))
    assert status == 1 and "affects_all=True" in err and "first use needs a network" in err


def test_an_unknown_repository_is_explained(tmp_path):
    class EmptyHub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), EmptyHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        _, _, err = run("nobody/nothing", HF_ENDPOINT=address, FLOCK_CACHE=str(tmp_path))
        hub.shutdown()
    assert "affects_all=True" in err and "no such repository" in err


async def test_missing_and_damaged_files_are_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOCK_CACHE", str(tmp_path / "cache"))
    assert "there is no file" in await failure(tmp_path / "model.gguf")
    assert "is not a folder of weights" in await failure(tmp_path / "absent")
    assert "config.json" in await failure(tmp_path)
    (tmp_path / "model.gguf").write_text("not a model")
    assert "could not load" in await failure(tmp_path / "model.gguf")


async def test_unsupported_and_cut_off_weights_are_explained(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOCK_CACHE", str(tmp_path / "cache"))
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    assert "architecture is 'gpt2'" in await failure(tmp_path)
    shutil.copyfile(weights / "config.json", tmp_path / "config.json")
    (tmp_path / "tokenizer.json").write_text('{"pre_tokenizer": null}')
    assert "tokenizer is not SmolLM's" in await failure(tmp_path)
    shutil.copyfile(weights / "tokenizer.json", tmp_path / "tokenizer.json")
    with (weights / "model.safetensors").open("rb") as whole:
        (tmp_path / "model.safetensors").write_bytes(whole.read(100_000))
    assert "damaged" in await failure(tmp_path)
    assert not list(tmp_path.rglob("*.gguf"))


def test_changed_weights_get_a_new_place_in_the_cache(tmp_path):
    (tmp_path / "model.safetensors").write_text("old")
    before = fingerprint(tmp_path)
    (tmp_path / "model.safetensors").write_text("retrained")
    assert fingerprint(tmp_path) != before


async def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    assert 'pip install ".[local]"' in await failure("absent.gguf")
