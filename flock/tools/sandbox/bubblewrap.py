"""The command line that isolates a program on Linux."""

from __future__ import annotations

import functools
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from flock.errors import ToolError

PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
"""The interpreter behind any virtual environment, since that usually lies among the user's files."""

_SYSTEM = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")
_FOR_COMMANDS = ("/usr/share", "/usr/libexec", "/usr/include", "/etc/alternatives")
_FOR_NETWORK = ("/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust")
# The devices are the machine's own, and root could change their modes even with no capabilities.
_BECOME = """
import ctypes, os, sys
REMOUNT_READ_ONLY = 0x1023
for device in b"null zero full random urandom tty".split() if {0} == 0 else ():
    flags = REMOUNT_READ_ONLY | os.statvfs(b"/dev/" + device).f_flag & os.ST_NOEXEC
    if ctypes.CDLL(None).mount(None, b"/dev/" + device, None, flags, None):
        sys.exit("The devices cannot be made read-only.")
os.setgroups([])
os.setgid({1})
os.setuid({0})
os.execv(sys.argv[1], sys.argv[1:])
"""
OPT_OUT = "To run code with no isolation, pass Sandbox(isolated=False)."


class Access(NamedTuple):
    """What a command gets beyond what any program does. Each folder is at the same path as outside."""

    folder: str
    """It may change this one."""
    read_only: Sequence[str]
    network: bool


class SandboxError(ToolError):
    """Code cannot be isolated on this machine."""

    affects_all = True


def isolating_command(scratch_bytes: int, access: Access | None) -> list[str]:
    """What to put in front of a command. Raises `SandboxError` unless it is known to work here."""
    if not (bwrap := shutil.which("bwrap")):
        raise SandboxError(
            "The sandbox needs Linux with bubblewrap. Install it with `apt-get install bubblewrap` or `conda install "
            f"-c conda-forge bubblewrap`; on another system, use a Linux virtual machine or WSL 2. {OPT_OUT}"
        )
    bwrap = os.path.realpath(bwrap)
    _require_working(bwrap)
    return _command(bwrap, scratch_bytes, access)


@functools.cache
def _require_working(bwrap: str) -> None:
    """Tried once, so that bubblewrap's failure is never taken for a program's."""
    command = [*_command(bwrap, 1_000_000, None), PYTHON, "-I", "-c", ""]
    trial = subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if trial.returncode:
        raise SandboxError(
            f"bubblewrap cannot isolate code here: {trial.stderr.strip()}\nIt must be version 0.8 or later, and "
            f"unprivileged user namespaces must be allowed, which containers and AppArmor may forbid. {OPT_OUT}"
        )


def _command(bwrap: str, scratch_bytes: int, access: Access | None) -> list[str]:
    command = [bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"]
    command += ["--cap-drop", "ALL", "--hostname", "sandbox", "--dev", "/dev"]
    for writable in ("/tmp", "/dev/shm"):
        command += ["--size", str(scratch_bytes), "--tmpfs", writable]
    mounts = _mounts(*_SYSTEM, PYTHON)
    for prefix in (sys.base_prefix, os.path.realpath(sys.base_prefix)):
        mounts += _mounts(f"{prefix}/lib", f"{prefix}/lib64")
    user = (65534, 65534)  # Those of nobody.
    if access:
        mounts += _mounts(access.folder, how="--bind") + _mounts(*_FOR_COMMANDS, *access.read_only)
        # A virtual environment links to the interpreter by any of its names.
        mounts += _mounts(*(str(Path(PYTHON).with_name(name)) for name in ("python", "python3")))
        user = os.stat(access.folder)[4:6]  # Its owner and group, who may write there.
        if access.network:
            command.append("--share-net")
            mounts += _mounts(*_FOR_NETWORK)
    command += mounts
    for folder in filter(os.path.isdir, site.getsitepackages([sys.base_prefix])):
        command += ["--tmpfs", folder, "--remount-ro", folder]
    command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp", "--"]
    if os.getuid():
        return command
    # Linux exempts root from the process limit, even in a user namespace, so root first becomes another user.
    # That happens inside an outer sandbox, where that user can reach a Python installed under /root.
    outer = [bwrap, "--unshare-pid", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--dir", "/tmp"]
    outer += mounts + _mounts(bwrap, str(Path(bwrap).parent.parent / "lib"))
    return [*outer, "--", PYTHON, "-I", "-S", "-c", _BECOME.format(*user), *command]


def _mounts(*paths: str, how: str = "--ro-bind-try") -> list[str]:
    arguments: list[str] = []
    for path in paths:
        # Left to bubblewrap, the folders above a mount would be closed to other users.
        arguments += ["--dir", os.path.dirname(path), how, path, path]
    return arguments
