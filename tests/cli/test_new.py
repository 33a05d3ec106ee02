import runpy
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from packaging.requirements import Requirement


def test_the_starter_passes_its_tests_and_its_check_and_runs(flockctl, server, monkeypatch):
    assert flockctl("new", "help-desk").exit_code == 0
    monkeypatch.chdir("help-desk")
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert tested.returncode == 0 and "3 passed" in tested.stdout, tested.stdout
    (report,) = flockctl("check", "app.py").rows
    assert report["ok"] and not report["warnings"]
    server.reply = lambda text: {"urgent": True}
    assert flockctl("run", "app.py", "--set", "message=Fire").rows[0]["path"] == ["triage", "escalate"]
    source = Requirement(Path("requirements.txt").read_text().splitlines()[0]).url
    installed_from = Path(unquote(urlsplit(source).path))
    assert (installed_from if installed_from.suffix == ".whl" else installed_from / "pyproject.toml").is_file()
    assert ".flock/" in Path(".gitignore").read_text()


@pytest.mark.parametrize(("kind", "reply"), [("chat", "Hello."), ("batch", {"topic": "price", "happy": True})])
def test_the_other_kinds_pass_their_tests_and_their_readmes_command_works(flockctl, server, monkeypatch, kind, reply):
    assert flockctl("new", "shop", "--kind", kind).exit_code == 0
    monkeypatch.chdir("shop")
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert tested.returncode == 0 and "3 passed" in tested.stdout, tested.stdout
    server.reply = lambda text: reply
    command = [line for line in Path("README.md").read_text().splitlines() if line.startswith("flockctl")][-1]
    done = flockctl(*command.split()[1:], stdin="Hi\n")
    assert done.exit_code == 0, done.stderr
    if kind == "chat":
        assert done.rows[0]["reply"] == "Hello."
    else:
        assert Path("labelled.csv").read_text().count(",price,") == 3


@pytest.mark.parametrize("name", ['a "b" $name\\', "größe 🐑"])
def test_any_folder_name_gives_working_code(flockctl, name):
    assert flockctl("new", f"projects/{name}").exit_code == 0
    assert runpy.run_path(f"projects/{name}/app.py")["flock"].name == name


def test_nothing_is_overwritten(flockctl):
    Path("README.md").write_text("mine")
    refused = flockctl("new", ".")
    assert refused.exit_code == 2 and "README.md" in refused.stderr
    assert flockctl("new", "README.md").exit_code == 2
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("README.md", "mine")]
