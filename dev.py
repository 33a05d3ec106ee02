"""Sets up .venv, then runs a task in it. Needs only Python 3.11 or later.

python3 dev.py triage    answer three bank customers on the embedded model
python3 dev.py test      run the tests; further arguments go to pytest
python3 dev.py lint      run ruff, mypy and the import rules, and build the manual
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "triage": ("local", [["flockctl", "run", "examples/triage.py", "--inputs", "examples/messages.csv"]]),
    "test": ("dev", [["pytest", "--numprocesses", "auto", "--maxprocesses", "4", "--dist", "worksteal"]]),
    "lint": (
        "dev",
        [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"], ["mkdocs", "build"]],
    ),
}


def run(program: str, *arguments: str) -> None:
    if status := subprocess.call([str(BIN / program), *arguments], cwd=ROOT):
        sys.exit(status)


def install(extra: str) -> None:
    recipe = ("pyproject.toml", "constraints.txt", "build_backend.py")
    wanted = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in recipe))
    done = BIN.parent / f"installed-{extra}-{wanted.hexdigest()[:12]}"
    if not done.exists():
        print(f"Installing Flock with its `{extra}` extra into .venv; this takes a minute or two.", file=sys.stderr)
        venv.create(BIN.parent, with_pip=True, symlinks=os.name != "nt")
        run("python", "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", f".[{extra}]")
        done.touch()


def main(task: str = "", *arguments: str) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Flock needs Python 3.11 or later.")
    if task not in TASKS:
        sys.exit(__doc__)
    extra, commands = TASKS[task]
    install(extra)
    for command in commands:
        run(*command, *arguments)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
