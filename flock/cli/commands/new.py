from __future__ import annotations

import json
import shlex
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path
from string import Template

import click

from flock.cli.output import tell
from flock.errors import InputError

_FILES = ("app.py", "test_app.py", "README.md", "requirements.txt", ".gitignore")
_PLACEHOLDER = "path/to/flock[local]"


@click.command("new")
@click.argument("folder", metavar="NAME", type=Path)
def command(folder: Path) -> None:
    """Write a small starter project, with an offline test, into the folder NAME."""
    try:
        _write(folder, requirement := _requirement())
    except OSError as error:
        raise InputError(f"The project cannot be written to {folder}: {error.strerror}.") from None
    tell(f"Wrote {', '.join(_FILES)}. Next:", f"  cd {shlex.quote(str(folder))}", "  flockctl check app.py", "  pytest")
    if requirement == _PLACEHOLDER:
        tell("Put the path of your copy of Flock into requirements.txt.")


def _write(folder: Path, requirement: str) -> None:
    if taken := [name for name in _FILES if (folder / name).exists() or (folder / name).is_symlink()]:
        raise InputError(f"{folder} already has {', '.join(taken)}, so nothing was written. Choose another name.")
    name = folder.resolve().name.encode(errors="replace").decode()
    values = {"name": name, "quoted_name": json.dumps(name, ensure_ascii=False), "requirement": requirement}
    folder.mkdir(parents=True, exist_ok=True)
    for file in _FILES:
        template = resources.files("flock.cli.starter") / f"{file.lstrip('.')}.template"
        with (folder / file).open("x", encoding="utf-8") as out:
            out.write(Template(template.read_text(encoding="utf-8")).substitute(values))


def _requirement() -> str:
    """Where this copy was installed from. The bare name would ask an index, where it may be a stranger's."""
    from flock.extend import public_url

    for distribution in metadata.distributions(name="flock-agents"):
        with suppress(KeyError, ValueError):
            origin = json.loads(distribution.read_text("direct_url.json") or "")
            url = origin["url"] if origin["url"].startswith(("file:", "ssh:")) else public_url(origin["url"])
            if vcs := origin.get("vcs_info"):
                url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
            return f"flock-agents[local] @ {url}"
    return _PLACEHOLDER
