"""The tools that work on one folder."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from pydantic import PositiveInt

from flock.common.names import stays_apart
from flock.common.private import create_private_folder
from flock.common.redaction import digest
from flock.common.values import as_list
from flock.errors import ToolError, WiringError, shorten
from flock.extend import Declaration, Definition, FlockContext, FunctionTool, Signature, Tool, current_context
from flock.tools.choosing import ToolNames, named
from flock.tools.sandbox import Sandbox
from flock.tools.sandbox.bubblewrap import OPT_OUT, Access, SandboxError
from flock.tools.workspace.folder import Folder, Place, page
from flock.tools.workspace.skills import Skills

_EDITS = "flock.workspace.edits"
_MARKED = "flock.marked_workspaces"
_CAPS = Sandbox(seconds=120, memory_mb=4096, processes=256, scratch_mb=1024)
# Flock's Python is the command's `python`. `subprocess` gives it back the signals that Python ignores.
_SHELL = """
import os, shutil, subprocess, sys
os.mkdir("bin")
for name in ("python", "python3"):
    os.symlink(sys.executable, "bin/" + name)
environment = dict(PATH="/tmp/bin:/usr/bin:/bin", HOME="/tmp", LANG="C.UTF-8")
status = subprocess.call({!r}, cwd={!r}, shell=True, executable=shutil.which("bash"), env=environment)
sys.exit(status if status >= 0 else 128 - status)
"""


class _Member(FunctionTool):
    """The folder keeps the marks of what was written to it, and gives them to whoever uses it afterwards."""

    def __init__(self, function: Callable[..., str], workspace: Workspace, **marks: Any) -> None:
        super().__init__(function, **marks)
        self._workspace = workspace

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> Any:
        root = self._workspace.folder().root
        is_marked = False
        for folder in (root, *root.parents):  # A workspace may lie inside another.
            source, inode = await context.store.get(_MARKED, str(folder)) or ("", None)
            if source and inode == folder.stat().st_ino:
                context.distrust(f"{source}, through the workspace")
                is_marked = True
        if self.acts and context.untrusted and not is_marked:
            source = next(iter(context.untrusted)).partition("(")[0]  # The name of a tool or an input is nobody's text.
            await context.store.put(_MARKED, str(root), [source, root.stat().st_ino], shared=True)
        return await super().run(arguments, context)

    def declare(self, definition: Definition) -> Declaration:
        path = self._workspace.path
        store = "(workspace)" if callable(path) else f"(workspace {path})"
        return super().declare(definition) + Declaration(looks_at={store}, keeps={store} if self.acts else set())


class _Reading(_Member):
    """It leaves the world as it is, but notes in the session what it saw, which a `read_only` tool may not."""

    acts = False


class Workspace(Tool):
    """A folder for a model to work in, with tools to read, write, edit, list and search, and a sandboxed shell.

        FlockAgent("coder", input="task", output="summary", tools=[Workspace("repo", approval=["shell"])])

    Args:
        path: The folder, which is made if need be, or a function of the context that gives it.
        only: The names of the tools to offer; by default all.
        approval: The names of those whose calls need a person's yes, or True for all.
        network: Whether the shell has this machine's network.
        mounts: Other folders for the shell to read, such as a virtual environment.
        caps: Those of a `Sandbox`, for each command: `seconds`, `output_bytes` and so on.

    Raises:
        WiringError: `only` or `approval` names no tool of it, or `network` is not True or False.
    """

    def __init__(
        self,
        path: Place | Callable[[FlockContext], Place],
        *,
        only: ToolNames = True,
        approval: ToolNames = False,
        network: bool = False,
        mounts: Collection[Any] = (),
        **caps: Any,
    ) -> None:
        super().__init__("workspace", "", Signature.of(None))
        self.path: Any = path if callable(path) else Folder(path).root
        if not isinstance(network, bool):
            raise WiringError("A workspace's network is True or False.")
        self.network = network
        self._mounts = list(map(Folder, as_list(mounts)))
        self._sandbox = replace(_CAPS, isolated=True, **caps)
        members = [
            _Reading(self.read_file, self, idempotent=True),
            _Member(self.write_file, self, idempotent=True),
            _Member(self.edit_file, self),
            _Member(self.list_files, self, read_only=True),
            _Member(self.search_files, self, read_only=True),
            _Member(self.shell, self),
        ]
        by_name = {member.name: member for member in members}
        for member in members:
            member.is_local = member.safe = not (network and member.name == "shell")
            member.untrusted = not member.is_local
        for name in named(approval, by_name):
            by_name[name].approval = True
        self._members = [by_name[name] for name in named(only, by_name)]

    def members(self) -> Sequence[Tool]:
        return self._members

    def read_file(self, path: str, start: PositiveInt = 1, end: PositiveInt | None = None) -> str:
        """Read a text file of the workspace, or its lines from `start` to `end`."""
        folder = self.folder()
        text = folder.read(path)
        current_context.get().set_session_value(_seen(folder, path), digest(text))
        return page(text, start, end)

    def write_file(self, path: str, text: str) -> str:
        """Make a text file and any folders above it, or replace all of its text."""
        return self._rewrite(path, partial(_with_endings, text), whole=text)

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace the text `old`, which must stand in the file exactly once, by `new`."""
        context = current_context.get()
        text = self.folder().read(path)
        # An edit that only adds to `old` would fit again, and a retry's model may not know of its first attempt.
        added = [part for part in new.split(old, 1) if part] if old and old in new else []
        counts = [text.count(_with_endings(part, text)) for part in (new, *added)]
        store: Any = context.store  # Unlike a session's value, what is kept here outlasts a crash in mid-call.
        if before_the_first := added and store.get(_EDITS, context.idempotency_key):
            has_it_whole, *has_parts = map(operator.gt, counts, before_the_first)
            if has_it_whole:
                return f"{path} has this edit already, from an earlier attempt."
            if all(has_parts):
                now = "Its text is no longer next to `old`, so nothing was changed. Read the file again."
                return f"{path} had this edit in an earlier attempt. {now}"

        def edited(before: str) -> str:
            around = re.split(re.escape(old).replace("\\\n", "\r?\n"), before)
            if len(around) != 2:
                raise ToolError(f"`old` must stand in {path} exactly once, not {len(around) - 1} times.")
            if added:
                store.put(_EDITS, context.idempotency_key, counts, expires=True)
            return _with_endings(new, before).join(around)

        return self._rewrite(path, edited)

    def list_files(self, path: str = ".") -> str:
        """List the files in a folder of the workspace, and in those below it."""
        return page("\n".join(self.folder().walk(path)))

    def search_files(self, text: str, path: str = ".") -> str:
        """Find the lines that hold this exact text, which is no pattern, in the files at or below `path`."""
        return page("\n".join(islice(_matches(self.folder(), text, path), 20_000)))

    def shell(self, command: str) -> str:
        """Run a shell command in the workspace. Each starts afresh, and only the workspace's files are kept."""
        folders = [*self._mounts]
        for given in current_context.get().agent.tools:
            if isinstance(given, Skills):
                folders += given.folders.values()
        read_only = [str(folder.locate(".")) for folder in folders]  # A command may have put a link in one's place.
        access = Access(str(self.folder().root), read_only, self.network)
        try:
            return str(self._sandbox.run(_SHELL.format(command, access.folder), access=access))
        except SandboxError as error:  # The run can go on with the file tools.
            raise ToolError(str(error).removesuffix(OPT_OUT)) from None

    def folder(self) -> Folder:
        """Every tool gets the run's folder here."""
        context = current_context.get()
        owner = context.owner  # To read this also keeps the call out of the step cache.
        if callable(path := self.path):
            path = path(context)
            if not stays_apart(path, owner, context.run_id):
                raise ToolError("This run has no workspace: it has no owner, or a name in its path is not plain.")
        folder = Folder(path)
        create_private_folder(folder.root)
        return folder

    def _rewrite(self, path: str, change: Callable[[str], str], whole: str = "") -> str:
        """A file that is empty has nothing to lose. Nor has one with the `whole` new text, as after a crash."""
        context = current_context.get()
        folder = self.folder()
        seen = _seen(folder, path)

        def unless_stale(before: str) -> str:
            is_stale = context.get_session_value(seen) not in (None, digest(before))
            if is_stale and before not in ("", _with_endings(whole, before)):
                raise ToolError(f"{path} has changed since you read it. Read it again.")
            return change(before)

        context.set_session_value(seen, digest(folder.rewrite(path, unless_stale)))
        return f"Wrote {path}."


def _seen(folder: Folder, path: str) -> str:
    """A fan-out's items each see for themselves."""
    context = current_context.get()
    return f"seen.{context.agent.name}{context.called_at}.{folder.locate(path)}"


def _with_endings(text: str, like: str) -> str:
    ending = re.search("\r?\n", like)
    return re.sub("\r?\n", ending[0], text) if ending else text


def _matches(folder: Folder, text: str, path: str) -> Iterator[str]:
    for file in folder.walk(path):
        with suppress(ToolError, UnicodeError):
            for number, line in enumerate(folder.read(file).split("\n"), 1):
                if text in line:
                    yield f"{file}:{number}: {shorten(line)}"
