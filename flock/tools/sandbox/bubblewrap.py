"""The command line that isolates a program on Linux."""

from __future__ import annotations

import functools
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

from flock.errors import ToolError

PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
"""The interpreter behind any virtual environment, since that usually lies among the user's files."""

_SYSTEM = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
_BECOME_NOBODY = (
    "import os,sys; os.setgroups([]); os.setgid(65534); os.setuid(65534); os.execv(sys.argv[1], sys.argv[1:])"
)
_OPT_OUT = "To run code with no isolation, pass Sandbox(isolated=False)."


class SandboxError(ToolError):
    """Code cannot be isolated on this machine."""

    affects_all = True


def isolating_command(scratch_bytes: int) -> list[str]:
    """What to put in front of a command. Raises `SandboxError` unless it is known to work here."""
    if sys.platform != "linux":
        raise SandboxError(f"The sandbox needs Linux with bubblewrap: use a Linux virtual machine or WSL 2. {_OPT_OUT}")
    if (bwrap := shutil.which("bwrap")) is None:
        install = "`apt-get install bubblewrap` or `conda install -c conda-forge bubblewrap`"
        raise SandboxError(f"The sandbox needs bubblewrap. Install it with {install}. {_OPT_OUT}")
    bwrap = os.path.realpath(bwrap)
    _require_working(bwrap)
    return _command(bwrap, scratch_bytes)


@functools.cache
def _require_working(bwrap: str) -> None:
    """Tried once, so that bubblewrap's failure is never taken for a program's."""
    command = [*_command(bwrap, 1 << 20), PYTHON, "-I", "-c", ""]
    trial = subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if trial.returncode:
        raise SandboxError(
            f"bubblewrap cannot isolate code here: {trial.stderr.strip()}\nIt must be version 0.8 or later, and "
            f"unprivileged user namespaces must be allowed, which containers and AppArmor may forbid. {_OPT_OUT}"
        )


def _command(bwrap: str, scratch_bytes: int) -> list[str]:
    command = [bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"]
    command += ["--hostname", "sandbox", "--dev", "/dev"]
    for writable in ("/tmp", "/dev/shm"):
        command += ["--size", str(scratch_bytes), "--tmpfs", writable]
    command += _read_only(*_SYSTEM, *_python_files())
    hidden = [folder for folder in site.getsitepackages([sys.base_prefix]) if os.path.isdir(folder)]
    for folder in hidden:
        command += ["--tmpfs", folder]
    for folder in (*hidden, "/dev", "/"):
        command += ["--remount-ro", folder]
    command += ["--chdir", "/tmp", "--"]
    return [*_leave_root(bwrap), *command] if os.getuid() == 0 else command


def _leave_root(bwrap: str) -> list[str]:
    """Linux exempts root from the process limit, even in a user namespace, so root first becomes nobody.

    That happens inside an outer sandbox, where nobody can reach a Python installed under /root.
    """
    libraries = str(Path(bwrap).parent.parent / "lib")
    return [
        *(bwrap, "--unshare-pid", "--die-with-parent", "--cap-drop", "ALL"),
        *("--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"),
        *_read_only(*_SYSTEM, *_python_files(), bwrap, libraries),
        *("--", PYTHON, "-I", "-S", "-c", _BECOME_NOBODY),
    ]


def _python_files() -> list[str]:
    prefixes = dict.fromkeys([sys.base_prefix, os.path.realpath(sys.base_prefix)])
    return [PYTHON, *(os.path.join(prefix, name) for prefix in prefixes for name in ("lib", "lib64"))]


def _read_only(*paths: str) -> list[str]:
    arguments: list[str] = []
    for path in dict.fromkeys(paths):
        if os.path.exists(path):
            # Left to bubblewrap, the folders above a mount would be closed to other users.
            arguments += ["--dir", os.path.dirname(path), "--ro-bind", path, path]
    return arguments
