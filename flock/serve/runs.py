"""What a client can do with runs, whether it speaks HTTP or MCP."""

from __future__ import annotations

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from flock.core import Flock
from flock.errors import FlockError, InputError, JournalError, WiringError
from flock.extend import invoke, log, shorten
from flock.results import Question
from flock.serve.backend import Backend, ServedRun, Status
from flock.serve.checking import check
from flock.serve.contract import Contract
from flock.serve.flight import Flight
from flock.serve.following import POLL_SECONDS, Followers
from flock.serve.journaled import JournalBackend
from flock.serve.json_text import json_text
from flock.serve.refusals import Invalid, Refusal, fault

MAX_RUNS = 1000
_SWEEP_SECONDS = 10


def backend_for(flock: Flock, start: str, prefix: str) -> Backend:
    if not flock.temporal:
        return JournalBackend(flock, start, prefix)
    from flock.serve.on_temporal import TemporalBackend

    return TemporalBackend(flock, start, prefix)


class Runs:
    def __init__(
        self,
        flock: Flock,
        start: str | None = None,
        max_runs: int = MAX_RUNS,
        restart_deps: Callable[[ServedRun], Any] | None = None,
    ) -> None:
        if max_runs < 1:
            raise WiringError(f"max_runs is at least 1, not {max_runs}.")
        self.name, self.contract = flock.name, Contract(flock, start)
        # An id's prefix says whose run it is, so that a shared journal's other runs are left alone.
        self._prefix = f"{_digest([flock.name, self.contract.start.name])[:8]}-"
        self._backend = backend_for(flock, self.contract.start.name, self._prefix)
        self.followers = Followers(self._backend)
        self._max_runs, self._restart_deps = max_runs, restart_deps
        self._flights: dict[str, Flight] = {}
        self._sweeper: asyncio.Task[None] | None = None
        self._swept = asyncio.Event()

    async def open(self) -> None:
        """Continue the runs that a stopped server left, now and from time to time. It may be called again."""
        if (self._sweeper is None or self._sweeper.done()) and not self.followers.closed:
            self._swept = asyncio.Event()
            self._sweeper = asyncio.create_task(self._sweep())
        await self._swept.wait()

    async def close(self) -> None:
        """Interrupt the runs in flight, which the next server continues."""
        self.followers.close()
        tasks = [flight.task for flight in self._flights.values()] + ([self._sweeper] if self._sweeper else [])
        for task in tasks:
            task.cancel()
        self._swept.set()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def start(self, input: Any, *, session: str | None = None, key: str | None = None, deps: Any = None) -> str:
        """The run's id, once the run is on record."""
        await self.contract.check_input(input)
        run_id, order = (
            self._prefix + (os.urandom(16).hex() if key is None else _digest(key)),
            _digest([input, session]),
        )
        known = key is not None and await self._backend.status(run_id)
        if not known:
            work = partial(self._backend.begin, run_id, input, session, deps)
            flight = self._flight(run_id) or self._admit(run_id, work, order)
            await flight.begun()
            if flight.began and flight.order == order:
                return run_id
            if not await self._backend.status(run_id):  # Otherwise a repeat of the request came first.
                raise _why_not_begun(flight.error)
        earlier = await self._backend.read(run_id)
        if _digest([earlier.input, earlier.session]) != order:
            raise Refusal(409, "This idempotency key has been used with another input or session.")
        return run_id

    async def answer(self, run_id: str, question: str, answer: Any, deps: Any = None) -> None:
        """Returns once the answer is on record."""
        await check((await self._open_question(run_id, question)).schema, answer, "answer")
        await self._open_question(run_id, question)  # It may have been answered or cancelled during the check.
        flight = self._admit(run_id, partial(self._backend.resume, run_id, {question: answer}, deps))
        await flight.begun()
        after, landed = 0, False
        while flight.began and not landed:
            landed = await flight.landed(0.02)
            for event in await self._backend.events(run_id, after):
                if (event.name, event.address) == ("answered", question):
                    return
                after = event.id or after
        if isinstance(flight.error, InputError):
            raise Invalid([fault(str(flight.error), "answer")])
        if flight.error or self.followers.closed:
            raise _why_not_begun(flight.error, otherwise=409)

    async def cancel(self, run_id: str) -> None:
        await self.status(run_id)
        if flight := self._flight(run_id):
            await flight.cancel()
        await self._backend.stop(run_id)
        if (status := await self.status(run_id)) != "cancelled":
            why = "Another process is working on the run" if status == "running" else f"The run has ended as {status}"
            raise Refusal(409, f"{why}, so it cannot be cancelled here.")

    async def status(self, run_id: str) -> Status:
        if not (run_id.startswith(self._prefix) and (status := await self._backend.status(run_id))):
            raise Refusal(404, f"There is no run {shorten(run_id, 80)!r}.")
        return status

    async def read(self, run_id: str, wait: bool = False) -> ServedRun:
        """With `wait`, once it has ended or paused, or the server is stopping."""
        while await self.status(run_id) == "running" and wait and not self.followers.closed:
            flight = self._flight(run_id)
            await (flight.landed() if flight else asyncio.sleep(POLL_SECONDS))
        return await self._backend.read(run_id)

    async def _open_question(self, run_id: str, question: str) -> Question:
        run = await self.read(run_id)
        if run.status != "paused" or self._flight(run_id):
            status = "running" if run.status == "paused" else run.status
            raise Refusal(409, f"The run is {status}, so it has no open question.")
        if not (asked := next((pending for pending in run.pending if pending.id == question), None)):
            ids = ", ".join(pending.id for pending in run.pending[:20])
            raise Refusal(409, f"The question {shorten(question, 80)!r} is not open. These are: {ids}")
        return asked

    def _flight(self, run_id: str) -> Flight | None:
        flight = self._flights.get(run_id)
        return flight if flight and not flight.task.done() else None

    def _admit(self, run_id: str, work: Callable[[], Awaitable[None]], order: str = "") -> Flight:
        if self.followers.closed:
            raise _why_not_begun(None)
        if len(self._flights) >= self._max_runs:
            raise Refusal(429, f"The server is at its limit of {self._max_runs:,} runs in flight. Try again shortly.")
        return self._keep(run_id, Flight(run_id, work, self._backend, self.followers.tell, order=order))

    def _keep(self, run_id: str, flight: Flight) -> Flight:
        def forget(_: object) -> None:
            if self._flights.get(run_id) is flight:
                del self._flights[run_id]
            self.followers.wake(run_id)

        self._flights[run_id] = flight
        flight.task.add_done_callback(forget)
        return flight

    async def _sweep(self) -> None:
        while True:
            try:
                for run_id in await self._backend.abandoned():
                    if not self._flight(run_id):
                        work = partial(self._continue, run_id)
                        self._keep(run_id, Flight(run_id, work, self._backend, self.followers.tell, recovering=True))
                for flight in [flight for flight in self._flights.values() if not flight.order]:
                    await flight.begun()  # So that a session's new turn does not overtake its interrupted one.
            except FlockError as error:
                log.warning("Interrupted runs could not be listed: {}", error)
            finally:
                self._swept.set()
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _continue(self, run_id: str) -> None:
        deps = await invoke(self._restart_deps, await self._backend.read(run_id)) if self._restart_deps else None
        await self._backend.resume(run_id, None, deps)


def _why_not_begun(error: BaseException | None, otherwise: int = 422) -> Refusal:
    if error is None:
        return Refusal(503, "The server is stopping.")
    if isinstance(error, InputError) and error.run:
        return Refusal(409, f"The session is paused. Answer or cancel its run {error.run.id} first.")
    if not isinstance(error, InputError | JournalError) or error.affects_all:
        return Refusal(503, f"{type(error).__name__}: {error}")
    return Invalid([fault(str(error))]) if otherwise == 422 else Refusal(otherwise, str(error))


def _digest(value: Any) -> str:
    return hashlib.sha256(json_text(value, sort_keys=True).encode()).hexdigest()[:32]
