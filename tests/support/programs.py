"""Model servers that others wrote, each on a loopback port that the system chooses."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml
from support.temporal import eventually

LITELLM = Path(__file__).parents[2] / ".venv" / "litellm-proxy" / "bin" / "litellm"
"""In an environment of its own, since the proxy needs older libraries than Flock does."""


@contextmanager
def _serving(command, folder, ready, **environment):
    """Its address, once its log has the `ready` words before that."""
    log = folder / "server.log"
    inherited = {name: os.environ[name] for name in ("PATH", "HOME", "LD_LIBRARY_PATH") if name in os.environ}
    with log.open("w") as written:
        command = [*command, "--host", "127.0.0.1", "--port", "0"]
        process = subprocess.Popen(command, stdout=written, stderr=written, cwd=folder, env=inherited | environment)

    def address():
        said = log.read_text(errors="replace")
        assert process.poll() is None, said[-3000:]
        return re.search(rf"{ready} (http://127.0.0.1:\d+)\s", said)

    try:
        yield eventually(address, 180)[1]
    finally:
        process.kill()
        process.wait()


def llama_server(folder, weights):
    options = ["--model", weights, "--ctx-size", "512", "--parallel", "1", "--threads", "1", "--no-warmup", "--offline"]
    return _serving(["llama-server", *options], folder, "listening on")


def litellm_proxy(folder, key, models):
    """`models` has LiteLLM's parameters for each name."""
    listed = [{"model_name": name, "litellm_params": parameters} for name, parameters in models.items()]
    config = {"model_list": listed, "general_settings": {"master_key": key}}
    config["router_settings"] = {"num_retries": 0, "disable_cooldowns": True}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    tables = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    offline = {f"LITELLM_LOCAL_{table}": "True" for table in tables} | {"LITELLM_MODE": "PRODUCTION"}
    return _serving([LITELLM, "--config", "config.yaml", "--telemetry", "False"], folder, "running on", **offline)
