"""Strict mypy and pyright, run from another folder against a wheel and against an editable install."""

import json
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ("flock", "routers", "agents", "pyproject.toml", "README.md", "LICENSE", "build_backend.py")
# Reading these would take mypy most of its time, and Flock's main signatures name none of them.
UNREAD = ("IPython", "dspy", "huggingface_hub", "litellm", "mcp", "numpy", "optuna", "pandas", "scipy", "temporalio")


@dataclass
class Install:
    """A virtual environment that holds Flock, built from the copy in `source`."""

    source: Path
    python: Path
    packages: Path


def _install(hook, folder):
    source, environment = folder / "source", folder / "venv"
    ignored = shutil.ignore_patterns("__pycache__")
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=ignored)
        else:
            shutil.copy(ROOT / name, source / name)
    _run(sys.executable, "-c", f"import sys, build_backend; build_backend.{hook}(sys.argv[1])", folder, cwd=source)
    venv.create(environment, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": environment, "platbase": environment})
    install = Install(source, Path(paths["scripts"], "python"), Path(paths["purelib"]))
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(install.packages)
    # The dependencies are ours. Their folder's own .pth files are not read, so our editable Flock stays hidden.
    (install.packages / "shared_dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return install


def _run(*command, cwd, statuses=(0,)):
    done = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8")
    assert done.returncode in statuses, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return _install("build_wheel", tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def editable(tmp_path_factory):
    return _install("build_editable", tmp_path_factory.mktemp("editable"))


def _mypy(python, folder, cache):
    unread = ",".join(f"{package}.*" for package in UNREAD)
    (folder / "mypy.ini").write_text(f"[mypy]\n[mypy-{unread}]\nfollow_imports=skip\nfollow_imports_for_stubs=True")
    options = ["--strict", "--output=json", f"--python-executable={python}", f"--cache-dir={cache}"]
    output = _run(sys.executable, "-m", "mypy", *options, ".", cwd=folder, statuses=(0, 1))
    found = [json.loads(line) for line in output.splitlines() if line]
    return [(each["file"], each["line"], each["message"]) for each in found if each["severity"] == "error"]


def _pyright(python, folder, cache):
    (folder / "pyrightconfig.json").write_text('{"typeCheckingMode": "strict"}')
    # With --outputjson, the launcher does not go online to look for a newer version.
    output = _run(sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", python, cwd=folder, statuses=(0, 1))
    found = [each for each in json.loads(output)["generalDiagnostics"] if each["severity"] == "error"]
    return [(each["file"], each["range"]["start"]["line"] + 1, each["message"]) for each in found]


@pytest.fixture(scope="session", params=["wheel", "editable"])
def install(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=[_mypy, _pyright], ids=["mypy", "pyright"])
def type_errors(request, install, tmp_path_factory):
    """A function from files to their errors, as `{"name.py:line": message}`. A test runs once for each checker and
    install. One call takes seconds however many files it gets, so give it all of them together.
    """

    def check(*files):
        folder = tmp_path_factory.mktemp("programs")
        for file in files:
            shutil.copy(file, folder)
        found = request.param(install.python, folder, tmp_path_factory.getbasetemp() / "mypy_cache")
        return {f"{Path(file).name}:{line}": message for file, line, message in reversed(found)}

    return check
