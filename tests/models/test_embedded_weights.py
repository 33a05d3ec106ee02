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
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener
from urllib.request import Request as HttpRequest

import pytest
from huggingface_hub import constants
from support.needs import chat_weights, need
from tokenizers import Tokenizer

from flock.errors import ModelError
from flock.messages import Request, Schema
from flock.models import Model
from flock.models.embedded import loading, progress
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
    need("chat_weights")
    return chat_weights()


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


@pytest.mark.needs("chat_model")
def test_tokens_match_the_original_tokenizer_and_the_port_needs_its_key(weights, monkeypatch):
    monkeypatch.setattr(loading.secrets, "token_urlsafe", lambda: "key")
    server = loading.load_server(gguf_file(REPO), 256)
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


@pytest.mark.needs("chat_model")
def test_a_converted_model_needs_no_network_and_is_quiet(absent_hub):
    gguf_file(REPO)
    status, out, err = run(REPO, HF_ENDPOINT=absent_hub)
    assert (status, err) == (0, "") and "Paris" in out


@pytest.mark.needs("chat_model")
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
    assert [file.name for file in tmp_path.glob("models/*/*")] == ["model.gguf"]


def test_a_file_that_release_0_1_converted_is_still_used(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOCK_CACHE", str(tmp_path))
    (kept := tmp_path / "models/owner--model.q8_0.gguf").parent.mkdir()
    kept.touch()
    assert gguf_file("owner/model") == kept


CALLING_TEMPLATE = """
{%- if tools %}<|im_start|>system
Tools: {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls or [] %}<call>{"name": "{{ call.function.name }}", "arguments": {{
call.function.arguments | tojson }}}</call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


async def test_a_chosen_quantisation_with_a_context_and_a_tool_format_of_its_own(
    weights, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("FLOCK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.001)
    for name in ("tokenizer.json", "model.safetensors"):
        (tmp_path / name).symlink_to(weights / name)
    changes = {
        "config.json": {"max_position_embeddings": 1024},
        "tokenizer_config.json": {"chat_template": CALLING_TEMPLATE},
    }
    for name, changed in changes.items():
        (tmp_path / name).write_text(json.dumps(json.loads((weights / name).read_text()) | changed))
    assert "conversion offers Q4_0" in await failure(f"{tmp_path}:Q3_K")
    name, add = (
        f"local/{tmp_path}:q4_0",
        Schema("add", {"type": "object", "properties": {"a": {"enum": [2]}}, "required": ["a"]}),
    )
    messages = [{"role": "user", "content": "Add 2."}]
    # The small model was not trained to call tools, so it is made to write "<call>", and to end (token 2) when it may.
    settings = {"logit_bias": [["<", 90], ["call", 60], [">", 30], [2, 400], ["><", False]], "presence_penalty": 200}
    settings |= {"tool_choice": "required", "repeat_last_n": 3, "max_tokens": 200}
    reply = await Model(name).complete(Request(messages, tools=[add], settings=settings))
    assert [(call.name, json.loads(call.arguments)) for call in reply.tool_calls] == [("add", {"a": 2})], reply
    assert Model(name).context_tokens() == 1024
    assert gguf_file(f"{tmp_path}:Q4_0").stat().st_size < 0.7 * (weights / "model.safetensors").stat().st_size / 2
    log = capsys.readouterr().err
    assert " of 272 tensors after " in log and "\r" not in log


FILES = {
    "maker/many": ["m-Q8_0.gguf", "m-IQ4_0.gguf", "m-Q4_K_M.gguf", "mmproj-F16.gguf", "m-BF16.gguf", "README.md"]
    + [f"big/m-F16-0000{part}-of-00002.gguf" for part in (1, 2)],
    "maker/one": ["model.gguf"],
    "ggml-org/SmolLM3-3B-GGUF": ["SmolLM3-Q4_K_M.gguf"],
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves `FILES` as the hub does. Each holds its own name."""

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            repo, _, file = self.path.removeprefix("/api/models").strip("/").partition(f"/resolve/{'a' * 40}/")
            if repo not in FILES or (file and file not in FILES[repo]):
                self.send_error(404)
                return
            listing = {"id": repo, "sha": "a" * 40, "siblings": [{"rfilename": name} for name in FILES[repo]]}
            body = (file or json.dumps(listing)).encode()
            self.send_response(200)
            for header in {"Content-Length": len(body), "ETag": f'"{len(body)}"', "X-Repo-Commit": "a" * 40}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_OFFLINE": "0",
            "FLOCK_CACHE": str(tmp_path),
        }
        server.shutdown()


def test_a_ready_made_file_is_chosen_by_quantisation_or_by_name(hub, tmp_path):
    chosen = {
        "maker/many": "m-Q4_K_M.gguf",
        "maker/many:q8_0": "m-Q8_0.gguf",
        "maker/many:F16": "big/m-F16-00001-of-00002.gguf",
        "maker/many/m-BF16.gguf": "m-BF16.gguf",
        "maker/one": "model.gguf",
        "HuggingFaceTB/SmolLM3-3B": "SmolLM3-Q4_K_M.gguf",
    }
    code = "import sys, flock.models.embedded.weights as w\nfor n in sys.argv[1:]: print(w.gguf_file(n).read_text())"
    env = os.environ | hub | {"NO_PROXY": "127.0.0.1"}
    done = subprocess.run([sys.executable, "-c", code, *chosen], env=env, capture_output=True, text=True)
    assert done.stdout.split() == list(chosen.values()), done.stderr
    assert len(list(tmp_path.glob("models/*@F16/*.gguf"))) == 2
    assert "no file for Q4_0. Name one of big/m-F16.gguf, m-BF16.gguf" in run("maker/many:Q4_0", **hub)[2]


def test_ctrl_c_ends_a_stalled_download(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        hub.settimeout(60)
        address = f"http://127.0.0.1:{hub.getsockname()[1]}"
        with (
            program(REPO, HF_ENDPOINT=address, HF_HUB_OFFLINE="0", FLOCK_CACHE=str(tmp_path)) as child,
            hub.accept()[0],
        ):
            interrupt(child)


def test_no_network_is_explained(absent_hub, tmp_path):
    status, _, err = run(REPO, HF_ENDPOINT=absent_hub, FLOCK_CACHE=str(tmp_path))
    assert status == 1 and "affects_all=True" in err and "first use needs a network" in err


def test_an_unknown_repository_is_explained(hub):
    _, _, err = run("nobody/nothing", **hub)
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
