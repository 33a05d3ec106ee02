"""A server's runs: starting them, and which of them a caller reaches."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from flock.common.names import is_within, owner_of
from flock.common.threads import in_thread
from flock.core import Flock
from flock.core.runs.following import Followers
from flock.core.runs.service import Chat, Client
from flock.core.runs.waking import send_signal
from flock.errors import WiringError
from flock.journal.format.rows import RunRow
from flock.messages import Message
from flock.serve.audience import Audience
from flock.serve.contract import Contract
from flock.serve.handle import RunHandle
from flock.serve.json_text import json_text
from flock.serve.keeping import SERVED_ID, Keeper
from flock.serve.reading import ChatRun, OwnedRun, RunReader
from flock.serve.refusals import Refusal, as_refusals, why_not_begun

Dependency = Callable[..., Any]
"""A function whose arguments FastAPI fills from a request."""

MAX_RUNS = 1000
_MOST_COMPARED = 1000
"""How many of a caller's open runs a request without a key is compared to."""


@dataclass(frozen=True)
class Caller:
    """Who sent a request. They reach only their owner's runs and sessions; the staff, also those beneath it."""

    owner: str | None = None
    """As it is stored."""
    deps: Any = None
    staff: str | None = None
    """Their name, if they are one of the staff."""


class Runs:
    def __init__(
        self,
        flock: Flock,
        start: str | None = None,
        max_runs: int = MAX_RUNS,
        restart_deps: Callable[[OwnedRun], Any] | None = None,
        audience: Audience | None = None,
    ) -> None:
        if max_runs < 1:
            raise WiringError(f"max_runs is at least 1, not {max_runs}.")
        self.audience = audience = audience or Audience(flock)
        self.name = flock.name
        self.service = flock.run_service
        self.contract = Contract(flock, start, audience.is_customer, audience.inputs)
        if not flock.journal:
            raise WiringError('A served flock keeps its runs in a journal. Give it one: Flock(journal="runs.db").')
        # An id's prefix says which server's run it is, so that it continues no others in a shared journal.
        self._prefix = f"{_digest([flock.name, self.contract.start.name])[:8]}-"
        self.store = self.service.store()
        self.reader = RunReader(self.service, self.contract.has_output_guard)
        self.followers = Followers(
            self.service, self.contract.has_output_guard, lambda row: self.reader.status(row) == "running"
        )
        self.keeper = Keeper(
            self.service, self.reader, self.followers, self._prefix, max_runs, restart_deps, audience.role == "staff"
        )

    async def start(
        self,
        input: Any,
        caller: Caller,
        *,
        session: str | None = None,
        key: str | None = None,
        request: Any = None,
        messages: Sequence[Message] | None = None,
        is_whole: bool = False,
        withdraw: bool = False,
        is_followed: bool = False,
    ) -> RunHandle:
        """Returns once the run is on record. If the `messages` are whole, the session drops what they lack.

        A repeated `key` gets the same run. So does a repeated `request`, for as long as its run is open.
        """
        await self.contract.check_input(input)
        if not self.audience.instructions and any(m["role"] in ("system", "developer") for m in messages or ()):
            raise Refusal(403, "This server's callers cannot add instructions. Send no system message.")
        run_id = await self._id_for(caller, key, request)
        handle = RunHandle(self, run_id, caller, is_followed)
        chat = Chat(session, messages, withdraw, self.keeper.take_over, Client(self.audience.is_customer, is_whole))

        async def begin() -> None:
            prepared = self.service.prepare(self.contract.start.name, input, caller.deps, owner=owner_of(caller.owner))
            await self.service.start(prepared, run_id, chat)

        is_on_record = (key or request) and await self.store.fetch(run_id)
        if not is_on_record:
            under_way = self.keeper.running(run_id)
            work = under_way or self.keeper.admit(run_id, begin, handle.follower)
            await work.begun()
            if work.began and not under_way:
                return handle
            if not await self.store.fetch(run_id):  # Otherwise a repeat of the request came first.
                raise why_not_begun(work.error)
        earlier = await self.reader.read(await handle.row())
        if await in_thread(lambda: _digest([earlier.input, earlier.session]) != _digest([input, session])):
            raise Refusal(409, "This idempotency key has been used with another input or session.")
        return handle

    async def signal(self, run_id: str, name: str, value: Any, key: str | None, is_untrusted: bool = False) -> None:
        with as_refusals():
            await send_signal(self.service, run_id, name, value, key, None, is_untrusted)

    async def rows(self, caller: Caller, limit: int, **wanted: Any) -> list[RunRow]:
        """The caller's latest runs whose columns hold those values, newest first."""
        latest = partial(self.store.rows, limit, owner=caller.owner or "", flock=self.name, **wanted)
        rows = await self.store.database.read(latest)
        return [row for row in rows if self.reaches(caller, row) and not row.forked_from]

    async def shown(self, row: RunRow) -> ChatRun:
        return self.audience.run(await self.reader.read(row), self.callers_inputs(row))

    async def _id_for(self, caller: Caller, key: str | None, request: Any) -> str:
        """A new id, or that of the run which the key or the request has started already."""
        if key:
            return self._prefix + _digest([caller.owner, key] if caller.owner else key)
        if not request:
            return self._prefix + os.urandom(16).hex()
        # The id's second half comes from the journal's latest run, so requests that arrive together agree on it.
        latest = await self.store.database.read(partial(self.store.rows, 1))
        stem = self._prefix + (await in_thread(_digest, [caller.owner, request]))[:16]
        for row in await self.rows(caller, _MOST_COMPARED, status=["running", "paused"]):
            if row.id.startswith(stem):
                return row.id
        return f"{stem}{_digest([row.id for row in latest])[:16]}"

    def reaches(self, caller: Caller, row: RunRow) -> bool:
        """The runs that the application starts itself are for the staff, and for others only if they are shown."""
        if caller.staff:
            return row.flock == self.name and (not caller.owner or is_within(row.owner, caller.owner))
        is_apps = "app_runs" in self.audience.show and row.flock == self.name and not SERVED_ID.match(row.id)
        return row.owner == (caller.owner or "") and (row.id.startswith(self._prefix) or is_apps)

    def callers_inputs(self, row: RunRow) -> Sequence[str]:
        """The inputs that a caller may have written. A follow-up has only copies of an earlier turn's."""
        return () if row.awaits else self.contract.input_names


def _digest(value: Any) -> str:
    return hashlib.sha256(json_text(value, sort_keys=True).encode()).hexdigest()[:32]
