"""Type checkers see an installed Flock. Each line of `programs` that ends in `# mistake` is an error, and no other."""

import csv
import subprocess
from pathlib import Path

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


def test_exactly_the_planted_mistakes_are_found(type_errors):
    planted = {
        f"{program.name}:{number}"
        for program in PROGRAMS
        for number, line in enumerate(program.read_text(encoding="utf-8").splitlines(), 1)
        if line.endswith("# mistake")
    }
    found = type_errors(*PROGRAMS)
    assert {place: found[place] for place in found.keys() - planted} == {}
    assert planted and planted - found.keys() == set()


def test_an_editable_install_follows_new_files_and_adds_only_the_name_flock(editable, tmp_path):
    for folder in ("flock", "routers", "agents"):
        (editable.source / folder / "added.py").touch()
    code = """
import importlib.util, flock.added, flock.agents.added, flock.routers.added
assert not any(map(importlib.util.find_spec, ["agents", "routers", "build_backend"]))
"""
    subprocess.run([editable.python, "-c", code], cwd=tmp_path, check=True)


def test_uninstalling_can_remove_every_file_of_an_editable_install(editable):
    with next(editable.packages.glob("flock_agents-*/RECORD")).open() as record:
        listed = {name for name, _, _ in csv.reader(record)}
    assert {path.name for path in editable.packages.glob("*flock*.pth")} <= listed
