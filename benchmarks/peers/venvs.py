"""One virtual environment a framework, and a description of the machine."""

import json
import os
import platform
import re
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
PINS = tomllib.loads((HERE / "versions.toml").read_text())
_FLOCK_PACKAGES = ["flock-agents", "aiohttp", "litellm", "pydantic"]


def prepare(folder, name):
    """The environment's Python, and the versions of its main packages."""
    python = folder.resolve() / name / "bin" / "python"
    if not python.exists():
        _uv("venv", "--python", sys.executable, folder / name)
    wanted = PINS.get(name) or ["--constraint", PROJECT / "constraints.txt", "--editable", PROJECT]
    stamp = folder / name / "installed.txt"
    described = f"{wanted}" if name in PINS else f"{wanted}{(PROJECT / 'constraints.txt').read_text()}"
    if not stamp.exists() or stamp.read_text() != described:
        _uv("pip", "install", "--compile-bytecode", "--python", python, *wanted)
        stamp.write_text(described)
    main = [re.split(r"[\[=]", pin)[0] for pin in PINS.get(name, _FLOCK_PACKAGES)]
    installed = json.loads(_uv("pip", "list", "--format", "json", "--python", python))
    return python, {package["name"]: package["version"] for package in installed if package["name"] in main}


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "processor": named[1] if named else platform.machine(),
        "cores": os.cpu_count(),
        "system": platform.system(),
        "python": platform.python_version(),
    }


def _uv(*arguments):
    return subprocess.run(["uv", *arguments, "--quiet"], check=True, stdout=subprocess.PIPE, text=True).stdout
