"""Takes one sample: a fresh process in an empty folder, with a server of its own."""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LATENCY = {"w1": 0, "w4": 0, "w5": 0.2, "w6": 4, "w7": 0}
# The whole environment of a worker: no key, no proxy, and every framework's telemetry and look-ups off.
ENVIRONMENT = {
    "PATH": os.defpath,
    "PYTHONPATH": str(HERE.parent),
    "AGNO_TELEMETRY": "false",
    "BURR_TELEMETRY_ENABLED": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TESTING": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


class SampleError(Exception):
    """The workload was not done. The message is short and holds no path; `details` is the worker's output."""

    def __init__(self, message, details=""):
        super().__init__(message)
        self.details = details


def allow_many_sockets():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536) if hard > 0 else 24_576, hard))


@contextlib.contextmanager
def server(latency, python=sys.executable):
    with subprocess.Popen([python, HERE / "server.py", str(latency)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.kill()


def sample(row, workload, size, timeout, python=sys.executable, server_python=sys.executable):
    serving = server(LATENCY[workload], server_python) if workload in LATENCY else contextlib.nullcontext("")
    with serving as url, tempfile.TemporaryDirectory() as folder:
        try:
            done = subprocess.run(
                [python, "-m", "peers.worker", row.adapter, json.dumps(row.options), workload, str(size), url],
                cwd=folder,
                env=ENVIRONMENT | {"HOME": folder},
                timeout=timeout,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
        except subprocess.TimeoutExpired:
            raise SampleError(f"stopped after {timeout} s") from None
        if (refused := Path(folder, "refused.txt")).exists():
            raise SampleError(f"tried to reach {refused.read_text()}")
        if not (result := Path(folder, "result.json")).exists():
            last = done.stderr.strip().rpartition("\n")[2].partition(":")[0]
            raise SampleError(
                f"failed ({last if len(last) < 60 and '/' not in last else 'error'})", done.stderr[-1500:]
            )
        return json.loads(result.read_text())
