"""What users install is whole, and runs the triage example from another folder."""

import importlib
import inspect
import json
import os
import pkgutil
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import flock

ROOT = Path(__file__).parents[1]


def build(hook, source, folder):
    code = f"import sys, build_backend; build_backend.{hook}(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, folder], cwd=source, check=True, capture_output=True)


@pytest.mark.needs("chat_model")
def test_the_wheel_holds_every_module_and_runs_the_example_on_the_embedded_model(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    # Without the two symlinks, as on a system that has none.
    shutil.copytree(ROOT / "flock", source / "flock", ignore=shutil.ignore_patterns("routers", "agents", "__pycache__"))
    for name in ("routers", "agents", "pyproject.toml", "README.md", "MANIFEST.in", "build_backend.py"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    # By way of the source distribution, which must therefore hold the build backend too.
    build("build_sdist", source, tmp_path)
    subprocess.run(["tar", "-xf", next(tmp_path.glob("*.tar.gz"))], cwd=tmp_path, check=True)
    build("build_wheel", next(tmp_path.glob("flock_agents-*/")), tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)

    expected = {
        path.relative_to(source).as_posix()
        for folder in ("flock", "routers", "agents")
        for path in (source / folder).rglob("*.py")
    }
    shipped = {path.relative_to(site).as_posix() for path in site.rglob("*.py")}
    assert shipped == {name if name.startswith("flock/") else f"flock/{name}" for name in expected}

    model = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
    command = ["run", ROOT / "examples/triage.py", "--set", "text=My card was stolen", "--model", model]
    done = subprocess.run(
        [sys.executable, "-m", "flock", *command],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["reply"]


def exported():
    """All that some module lists in `__all__`."""
    modules = ["flock", *(found.name for found in pkgutil.walk_packages(flock.__path__, "flock."))]
    for name in modules:
        if not name.startswith(("flock.engine", "flock.__main__", "flock.cli.")):
            module = importlib.import_module(name)
            yield from (getattr(module, member) for member in getattr(module, "__all__", []))


def test_every_public_class_and_function_says_what_it_is():
    callables = [value for value in exported() if inspect.isclass(value) or inspect.isfunction(value)]
    ours = [value for value in callables if value.__module__.startswith("flock")]
    # A dataclass without a docstring is given its signature as one.
    silent = [value for value in ours if not value.__doc__ or value.__doc__.startswith(f"{value.__name__}(")]
    assert ours
    assert silent == []
