from __future__ import annotations

import json
import shlex
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path
from string import Template

import click

from flock.cli.output import tell
from flock.common.files import file_errors
from flock.errors import InputError

_SHARED = ("README.md", "requirements.txt", ".gitignore")
_COMMANDS = {
    "pipeline": 'flockctl run app.py --set message="When do you open?"',
    "chat": "flockctl chat app.py",
    "batch": "flockctl run app.py --inputs reviews.csv --out labelled.csv",
}
_PLACEHOLDER = "path/to/flock[local]"


@click.command("new")
@click.argument("folder", metavar="NAME", type=Path)
@click.option(
    "--kind",
    type=click.Choice(list(_COMMANDS)),
    default="pipeline",
    show_default=True,
    help="Agents that pass work on, a chat with tools and approval, or a batch over a table.",
)
def command(folder: Path, kind: str) -> None:
    """Write a small starter project, with offline tests, into the folder NAME."""
    files = _templates(kind)
    requirement = _requirement()
    with file_errors(f"The project cannot be written to {folder}"):
        _write(folder, files, _COMMANDS[kind], requirement)
    steps = (f"cd {shlex.quote(str(folder))}", "flockctl check app.py", "pytest", _COMMANDS[kind])
    tell(f"Wrote a {kind}: {', '.join(files)}. Next:", *(f"  {step}" for step in steps))
    tell(f"The other kinds are {' and '.join(f'--kind {other}' for other in _COMMANDS if other != kind)}.")
    if requirement == _PLACEHOLDER:
        tell("Put the path of your copy of Flock into requirements.txt.")


def _templates(kind: str) -> dict[str, str]:
    """Each file's name and template. One that belongs to a single kind is stored under that kind's prefix."""
    stored = {
        file.name.removesuffix(".template"): file.read_text(encoding="utf-8")
        for file in resources.files("flock.cli.starter").iterdir()
        if file.name.endswith(".template")
    }
    own = {name.removeprefix(f"{kind}."): stored[name] for name in sorted(stored) if name.startswith(f"{kind}.")}
    return own | {name: stored[name.lstrip(".")] for name in _SHARED}


def _write(folder: Path, files: dict[str, str], command: str, requirement: str) -> None:
    if taken := [name for name in files if (folder / name).exists() or (folder / name).is_symlink()]:
        raise InputError(f"{folder} already has {', '.join(taken)}, so nothing was written. Choose another name.")
    name = folder.resolve().name.encode(errors="replace").decode()
    values = {"name": name, "quoted_name": json.dumps(name, ensure_ascii=False), "requirement": requirement}
    folder.mkdir(parents=True, exist_ok=True)
    for file, template in files.items():
        with (folder / file).open("x", encoding="utf-8") as out:
            out.write(Template(template).substitute(values, command=command))


def _requirement() -> str:
    """Where this copy was installed from. The bare name would ask an index, where it may be a stranger's."""
    from flock.common.redaction import public_url

    for distribution in metadata.distributions(name="flock-agents"):
        with suppress(KeyError, ValueError):
            origin = json.loads(distribution.read_text("direct_url.json") or "")
            url = origin["url"] if origin["url"].startswith(("file:", "ssh:")) else public_url(origin["url"])
            if vcs := origin.get("vcs_info"):
                url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
            return f"flock-agents[local] @ {url}"
    return _PLACEHOLDER
