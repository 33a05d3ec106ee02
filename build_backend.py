"""setuptools' build backend, with an editable install that type checkers can see.

setuptools serves the `package-dir` mapping with an import hook, which type checkers do not run. They do read `.pth`
files, but one that named this folder would make `agents` and `routers` importable at the top level. So it names a
folder that holds only a link to `flock`.
"""

import base64
import hashlib
import locale
import shutil
import warnings
import zipfile
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

LINKS = Path("build", "editable")


def build_editable(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    """setuptools' editable wheel, with one more `.pth` file. Without symbolic links, its hook alone has to serve."""
    name = build_meta.build_editable(wheel_directory, config_settings, metadata_directory)
    shutil.rmtree(LINKS, ignore_errors=True)
    try:
        LINKS.mkdir(parents=True)
        (LINKS / "flock").symlink_to(Path("..", "..", "flock"), target_is_directory=True)
    except OSError as error:
        warnings.warn(f"Type checkers will not see this editable install: {error}", stacklevel=1)
    else:
        _add(Path(wheel_directory, name), "flock_agents.pth", f"{LINKS.resolve()}\n".encode(locale.getencoding()))
    return name


def _add(wheel: Path, name: str, content: bytes) -> None:
    with zipfile.ZipFile(wheel) as archive:
        files = {name: content} | {member: archive.read(member) for member in archive.namelist()}
    record = next(member for member in files if member.endswith(".dist-info/RECORD"))
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    files[record] = f"{name},sha256={digest},{len(content)}\n".encode() + files[record]
    with zipfile.ZipFile(wheel, "w") as archive:
        for member, data in files.items():
            archive.writestr(member, data)
