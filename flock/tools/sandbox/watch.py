"""Collects a program's output, holds its whole process tree to the caps, and ends it."""

from __future__ import annotations

import os
import selectors
import signal
import subprocess
import time
from contextlib import suppress
from typing import Literal

import psutil

Cap = Literal["time", "memory", "processes", "output"]

_POLL_SECONDS = 0.05
_DYING_SECONDS = 5


def watch(
    process: subprocess.Popen[bytes], seconds: float, memory: int, processes: int, output: int
) -> tuple[bytes, bytes, Cap | None]:
    """Standard output, standard error, and the cap that ended the program, if one did."""
    assert process.stdout and process.stderr
    stdout = bytearray()
    stderr = bytearray()
    root = psutil.Process(process.pid)
    started = time.monotonic()
    next_look = started + _POLL_SECONDS
    exceeded: Cap | None = None
    try:
        with selectors.DefaultSelector() as selector:
            selector.register(process.stdout, selectors.EVENT_READ, stdout)
            selector.register(process.stderr, selectors.EVENT_READ, stderr)
            while exceeded is None:
                ended = process.poll() is not None
                ready = selector.select(0 if ended else _POLL_SECONDS if selector.get_map() else 0.001)
                if ended and not ready:
                    break
                for key, _ in ready:
                    if chunk := os.read(key.fd, 1 << 16):
                        key.data.extend(chunk)
                    else:
                        selector.unregister(key.fileobj)
                if len(stdout) + len(stderr) > output:
                    exceeded = "output"
                elif (now := time.monotonic()) >= next_look:
                    next_look = now + _POLL_SECONDS
                    exceeded = "time" if now - started > seconds else _overgrown(root, memory, processes)
    finally:
        _end(process, root)
    return bytes(stdout[:output]), bytes(stderr[: max(0, output - len(stdout))]), exceeded


def _overgrown(root: psutil.Process, memory: int, processes: int) -> Cap | None:
    """The kernel limits each process's memory; this adds them up."""
    tree = _tree(root)
    used = 0
    for member in tree:
        with suppress(psutil.Error):
            used += member.memory_info().rss
    return "memory" if used > memory else "processes" if len(tree) > processes else None


def _tree(root: psutil.Process) -> list[psutil.Process]:
    try:
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _end(process: subprocess.Popen[bytes], root: psutil.Process) -> None:
    """In a sandbox, the death of its first process makes the kernel kill any that this misses."""
    tree = _tree(root)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for member in tree:
        with suppress(psutil.Error):
            member.kill()
    process.wait()
    deadline = time.monotonic() + _DYING_SECONDS
    while any(map(_is_alive, tree)) and time.monotonic() < deadline:
        time.sleep(0.001)


def _is_alive(member: psutil.Process) -> bool:
    try:
        return member.is_running() and member.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
