"""What the tests need of the machine. Each probe really tries it, once in a process, and raises if it does not work.

A test says what it needs with `@pytest.mark.needs("name")`, and a fixture with `need("name")`.
"""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from platformdirs import user_cache_path
from support.postgres import PostgresServer
from support.programs import LITELLM
from support.temporal import TemporalServer

from flock.tools.sandbox import Sandbox, SandboxError

SHARED = Path(__file__).parents[3] / "shared"
CLIENTS = Path(__file__).parents[1] / "clients"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "Xenova/all-MiniLM-L6-v2"

_PROBES = {}


def need(*names):
    """Skip the test unless these work. The reason's first line says what to install, and its second what went wrong."""
    for name in names:
        if reason := _why_not(name):
            pytest.skip(reason)


@functools.cache
def _why_not(name):
    attempt, advice, fails_with = _PROBES[name]
    try:
        attempt()
    except fails_with as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        return f"Needs {advice}\n{cause[:300]}"
    return None


def probe(advice, fails_with=Exception):
    """A probe that runs Flock names the error to expect, so that a fault in Flock fails the test."""

    def register(attempt):
        _PROBES[attempt.__name__] = attempt, advice, fails_with
        return attempt

    return register


@probe("PostgreSQL's server programs: `apt-get install postgresql`, or conda-forge's `postgresql` on the path.")
def postgres():
    with PostgresServer():
        pass


@probe("PostgreSQL with pgvector 0.7 or later: conda-forge's `postgresql` and `pgvector` on the path.")
def pgvector():
    with PostgresServer() as server, psycopg.connect(server.url()) as connection:
        connection.execute("CREATE EXTENSION vector")
        connection.execute("SELECT '[1]'::halfvec")


@probe("PostgreSQL and pgbouncer: `apt-get install postgresql pgbouncer`.")
def pgbouncer():
    with PostgresServer() as server, server.behind_pgbouncer():
        pass


@probe("Temporal's command line, `temporal`, on the path: conda-forge has it as `temporalio-cli`.")
def temporal():
    with tempfile.TemporaryDirectory() as folder, TemporalServer(Path(folder)):
        pass


@probe("llama.cpp's `llama-server` on the path: conda-forge has it in `llama.cpp`.")
def llama_server():
    _run("llama-server", "--version")


@probe(
    "LiteLLM's proxy: `python3 -m venv .venv/litellm-proxy`, then "
    "`.venv/litellm-proxy/bin/pip install -r tests/clients/litellm-proxy.txt`."
)
def litellm_proxy():
    _run(LITELLM.with_name("python"), "-c", "import apscheduler, litellm_proxy_extras")


@probe("Chromium on the path: `apt-get install chromium`.")
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launch_chromium(playwright).new_page()


def launch_chromium(playwright):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        raise FileNotFoundError("There is no `chromium` on the path.")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    return playwright.chromium.launch(executable_path=program, args=offline)


@probe("bubblewrap, and a Linux that allows user namespaces: `apt-get install bubblewrap`.", SandboxError)
def sandbox():
    Sandbox().run("")


@probe("the official clients of AG-UI and MCP: `npm install --prefix tests/clients`.")
def node_clients():
    run_client("node", "--input-type=module", "--eval", "import '@ag-ui/client'")
    run_client("conformance", "--help")


def run_client(program, *arguments):
    """The clients bring their own Node.js."""
    programs = CLIENTS / "node_modules" / ".bin"
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    return _run(programs / program, *arguments, cwd=CLIENTS, env=environment)


@probe("OpenSSL 1.1.1 or later on the path: `apt-get install openssl`.")
def openssl():
    options = ["-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", "key.pem"]
    with tempfile.TemporaryDirectory() as folder:
        _run("openssl", "req", "-x509", *options, "-addext", "subjectAltName=IP:127.0.0.1", cwd=folder)


@probe("the public data and the original programs in the folder `../shared`, which is not part of the repository.")
def shared():
    data = ["banking77", "cascades", "dria", "humaneval", "provider-traffic"]
    for name in ["originals", *(f"data/{name}" for name in data)]:
        if not (SHARED / name).is_dir():
            raise FileNotFoundError(f"There is no ../shared/{name}.")


@probe(f"the model {CHAT_MODEL}: run the tests once with access to the Hugging Face Hub.")
def chat_model():
    if not _is_cached(CHAT_MODEL, "*.gguf"):
        _reach_on_the_hub(CHAT_MODEL, "model.safetensors")


@probe(f"the model {EMBEDDER}: run the tests once with access to the Hugging Face Hub.")
def embedder():
    if not _is_cached(EMBEDDER, "model.onnx"):
        _reach_on_the_hub(EMBEDDER, "onnx/model.onnx")


@probe(f"the unconverted weights of {CHAT_MODEL}: run the tests once with access to the Hugging Face Hub.")
def chat_weights():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(CHAT_MODEL, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))


def _is_cached(repository, pattern):
    """The probes of models leave loading to the tests, so that a fault in Flock fails them and does not skip them."""
    cache = Path(os.environ.get("FLOCK_CACHE") or user_cache_path("flock", appauthor=False)).expanduser()
    return any(cache.glob(f"*/{repository.replace('/', '--')}/**/{pattern}"))


def _reach_on_the_hub(repository, file):
    from huggingface_hub import get_session, hf_hub_url

    # Weights come from another host than the hub's own, so the redirect is followed.
    get_session().head(hf_hub_url(repository, file), follow_redirects=True, timeout=60).raise_for_status()


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout
