"""Holds a resumed run to what it did before: which calls it has met again, in what order, and which it still owes."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NoReturn

from flock.address import Address
from flock.engine.run.makers import Maker
from flock.engine.run.questions import spelled
from flock.engine.run.scope import Scope
from flock.errors import ResumeError, described, shorten
from flock.journal.format.encoding import read_effect
from flock.journal.format.records import QuestionRecord, Record, ToolRecord
from flock.journal.read.calls import ByMaker, CallIndex
from flock.journal.read.resumable import cannot_go_on
from flock.results import Question, Step

PATIENCE_SECONDS = 2.0
"""How much later than the first time a task may come to its call, before it is taken not to make it."""
_LOOK_SECONDS = 0.005
_TICKS = 8
"""Turns of the event loop between two calls' ends, so that whoever waits for the first sees only that one done."""
_FRESH_VALUES = "If its code makes a new id, time or price each time, get that through `context.recorded`."


class Accounts:
    def __init__(self, index: CallIndex) -> None:
        self.index = index
        self.claimed: set[Address] = set()
        self.unmet = set(index.acts_under.get("", ()))
        """The tool calls that have acted. Until each is met again, the resume may yet be refused."""
        self._replaced: set[str] = set()
        self._ends: defaultdict[Address, asyncio.Event] = defaultdict(asyncio.Event)
        self._before: dict[str, dict[Address | None, Address]] = {}
        self._have_tasks: set[str] = set()
        self._refused: ResumeError | None = None
        """Code that catches it must not go on to act, pause or finish, as if those records had been met."""

    @property
    def may_be_refused(self) -> bool:
        return bool(self.unmet)

    def require_not_refused(self) -> None:
        if self._refused:
            raise self._refused

    def meet(self, address: Address) -> None:
        self.claimed.add(address)
        self.unmet.discard(address)

    def settle(self, address: Address) -> None:
        """What lies under a call that is replayed whole is accounted for by that."""
        self.unmet -= self.index.acts_under.get(address, set())

    async def wait_for_turn(self, maker: Maker, address: Address) -> None:
        index = self.index
        if not maker.is_in_own_task:
            self._have_tasks.add(maker.id)
        if address not in index.calls or not (ended := index.ended.get(maker.id)):
            return
        if maker.id not in self._before:
            self._before[maker.id] = dict(zip([*[*ended][1:], None], ended, strict=True))
        before = self._before[maker.id].get(address if address in ended else None)
        if before and ended[before] > index.began[address]:
            with suppress(TimeoutError):
                async with asyncio.timeout(max(self._seconds_left(maker, before), PATIENCE_SECONDS)):
                    await self._ends[before].wait()
            for _ in range(_TICKS):
                await asyncio.sleep(0)

    def end_turn(self, address: Address) -> None:
        if address in self.index.calls:
            self._ends[address].set()

    def _seconds_left(self, maker: Maker, address: Address) -> float:
        call = self.index.calls.get(address)
        return ((call and call.after) or 0) + PATIENCE_SECONDS - maker.seconds

    async def require_accounted(self, maker: Maker) -> None:
        self.require_not_refused()
        for outer in maker.outwards():
            if owed := await self._still(outer, partial(self._owed, outer)):
                self._refuse_for(owed)

    async def _still(self, maker: Maker, find: Callable[[], Iterator[tuple[Address, Record]]]) -> Record | None:
        """The first that `find` gives, once the maker's other tasks have had the time to come to their calls."""
        at_least = time.monotonic() + PATIENCE_SECONDS
        while found := next(find(), None):
            call, record = found
            is_in_task = maker.id in self._have_tasks or "." in call.rpartition("/")[2]
            if not (is_in_task and (self._seconds_left(maker, call) > 0 or time.monotonic() < at_least)):
                return record
            await asyncio.sleep(_LOOK_SECONDS)
        return None

    def _owed(self, maker: Maker) -> Iterator[tuple[Address, Record]]:
        """Its acting calls, those of a module or a router that is gone, and the questions that people have answered."""
        home = maker.home
        active = maker.active
        gone = [name for name in self._makers_in(home) if not active.has_maker(name)]
        for name in (maker.name, *gone):
            yield from self._not_met(home, name, self.index.acting)
        for call, asked in self._not_met(home, maker.name, self.index.asking):
            is_own = asked.address == call and call in self.index.answers
            if is_own or self._is_a_yes(active.scope.run.answers, asked.address):
                yield call, asked

    def _makers_in(self, home: Address) -> set[str]:
        if self.index.row.has_call_records:
            return self.index.makers_in.get(home, set())
        return {address.maker_in(home) for address in self.index.inside.get(home, ())}

    def _not_met(self, home: Address, name: str, table: ByMaker) -> Iterator[tuple[Address, Record]]:
        """One maker's calls in that table which the run has not made again, in the order in which it first did."""
        index = self.index
        if index.row.has_call_records:
            calls = table.get(f"{home}/{name}", {})
            found = [(call, calls[call]) for call in sorted(calls.keys() - self.claimed, key=index.began.__getitem__)]
        else:
            found = [(r.address.base, r) for r in index.under.get(home, ()) if self._is_unclaimed(r, home, name, table)]
        return ((at, r) for at, r in found if r.address not in index.replaced and r.address not in self._replaced)

    def _is_unclaimed(self, record: Record, home: Address, name: str, table: ByMaker) -> bool:
        """For a run whose calls are not all on record as such."""
        acts = isinstance(record, ToolRecord) and record.acts and not record.is_carried
        if not (acts if table is self.index.acting else isinstance(record, QuestionRecord)):
            return False
        inside = (outer for outer in record.address.enclosing() if outer.parent.is_within(home))
        return record.address.maker_in(home) == name and self.claimed.isdisjoint(inside)

    def _is_a_yes(self, answers: Mapping[str, object], question: str) -> bool:
        """Whether it has been given an answer that has not been taken. A no needs nothing done."""
        answer = answers.get(question, False)
        is_no = (answer.get("approved") if isinstance(answer, Mapping) else answer) is False
        return not is_no and question not in self.index.answers

    async def replaced_question(self, maker: Maker) -> Question | None:
        for outer in maker.outwards():
            find = partial(self._not_met, outer.home, outer.name, self.index.asking)
            if record := await self._still(outer, find):
                earlier = self.index.question_at(record.address)
                if earlier.replaces and earlier.id not in self.index.answers:
                    self.refuse(f"the question {shorten(earlier.question, 200)!r} has changed on two resumes running.")
                self._replaced.add(earlier.id)
                return earlier
        return None

    def require_caught_up(self, maker: Maker, error: Exception) -> None:
        if not getattr(error, "replayed", False) and next(self._owed(maker), None):
            failed = f"Agent {maker.active.agent.name!r} raised {described(error)}"
            self._refused = ResumeError(f"{failed}, before it was back where it had stopped. Resume the run again.")
            raise self._refused from error

    def require_used(self, address: Address, maker: str | None = None) -> None:
        if maker is not None and self.index.row.has_shared_count:  # Its records do not say who made a call.
            return
        for name in self._makers_in(address) if maker is None else [maker]:
            for _, record in self._not_met(address, name, self.index.acting):
                self._refuse_for(record)

    def finish_step(self, scope: Scope, step: Step) -> None:
        self.require_not_refused()
        self.require_used(step.address)
        self.settle(step.address)
        if not scope.caller:
            answers = scope.run.answers
            for question in () if step.error else answers:
                if question in self.index.questions and self._is_a_yes(answers, question):
                    self._refuse_for(self.index.questions[question])
            answers.clear()

    def refuse(self, what: str) -> NoReturn:
        self._refused = cannot_go_on(self.index.row.id, f"{what} {_FRESH_VALUES}")
        raise self._refused

    def _refuse_for(self, record: Record) -> NoReturn:
        if isinstance(record, ToolRecord):
            done = read_effect(record, self.index.decoder.lenient)
            call = shorten(spelled(done.name, done.request), 200)
            what = f"the tool call {call} is on record at {record.address}, and nothing asks for it now."
        else:
            asked = self.index.question_at(record.address)
            what = f"nothing asks the question {shorten(asked.question, 200)!r} now."
        self.refuse(what)
