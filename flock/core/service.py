"""Starts, follows, answers and cancels a flock's runs. `Flock` itself, servers, the viewer and commands all use it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel

from flock.common.threads import run_blocking
from flock.core.prepared import PreparedRun, answers_by_id, as_id, new_id
from flock.engine.check.analysis import Analysis
from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import as_dict
from flock.engine.llm.history import Conversation
from flock.engine.run.runtime import LocalRuntime
from flock.engine.run.scheduler import drive
from flock.engine.run.scope import RunState, Scope
from flock.errors import InputError, JournalError, RunCancelledError, WiringError, nearest, shorten
from flock.events import RunFinished
from flock.limits import Budget, Limits, require_prices
from flock.messages import Message
from flock.models import resolve_model
from flock.results import Result

if TYPE_CHECKING:
    from flock.core.flock import Flock
    from flock.core.sessions import OnAbandoned
    from flock.journal import Journal, RunSummary
    from flock.journal.past import Past
    from flock.journal.rows import RunRow
    from flock.journal.runs import RunStore
    from flock.temporal import Temporal

Start = str | AnyAgent | None
Input = Mapping[str, Any] | BaseModel | None


class Chat(NamedTuple):
    """The conversation that a run continues: a session's, or the caller's own messages."""

    session: str | None = None
    messages: Sequence[Message] | None = None
    withdraw: bool = False
    """Whether to drop a question that the session waits on."""
    on_abandoned: OnAbandoned | None = None


class RunService:
    """A flock, as what runs it sees it. It holds no state of its own, so make one wherever it is needed."""

    __slots__ = ("flock",)

    def __init__(self, flock: Flock) -> None:
        self.flock = flock

    def definition(self, limits: Limits | None = None) -> Definition:
        """The flock as it is now, with these limits in place of its own."""
        flock = self.flock
        agents, limits = flock._registry.agents, flock.limits if limits is None else checked_limits(limits)
        callables = flock.callables
        known = flock._definition
        if not (
            known
            and known.agents is agents
            and known.limits is limits
            and known.model is flock.model
            and known.callables is callables
            and known.name is flock.name
            and known.modules is flock.modules
            and known.guards is flock.guards
        ):
            parts = tuple(flock.modules), tuple(flock.guards)
            known = flock._definition = Definition(
                flock.name, agents, flock.model, limits, callables, resolve_model, *parts
            )
        return known

    def start_agent(self, start: Start = None) -> AnyAgent:
        """The agent that a name stands for, or the first. An agent object joins the flock."""
        agents = self.flock._registry.agents
        if start is None:
            if not agents:
                raise WiringError("The flock has no agents. Add one with add_agent.")
            return next(iter(agents.values()))
        if isinstance(start, str):
            return agents.get(start) or self.definition().agent(start)
        if agents.get(getattr(start, "name", "")) is not start:
            self.flock.add_agent(start)
        return start

    def analyse(self, start: Start = None, given: Iterable[str] = ()) -> Analysis:
        """The check of runs that start there with inputs of these names."""
        agent = self.start_agent(start)
        return self.flock._registry.analyse(self.definition(), agent, given)

    def store(self) -> RunStore:
        """Where its runs are kept. With no journal that is memory, which holds paused runs, sessions and the cache."""
        location, stores = os.fspath(self.flock.journal) if self.flock.journal else None, self.flock._stores
        if location not in stores:
            from flock.journal.runs import RunStore

            stores.setdefault(location, RunStore(location))
        return stores[location]

    def share_store(self, other: Flock) -> None:
        """Keep runs where another flock does, even if that is in memory."""
        self.flock._stores = other._stores

    def journal(self) -> Journal:
        """The same, for reading and tidying."""
        from flock.journal import Journal

        return Journal(self.store().database)

    def prepare(
        self,
        start: Start,
        input: Input,
        deps: Any = None,
        limits: Limits | None = None,
        owner: str | None = None,
        output: Any = None,
        also_given: Sequence[str] = (),
    ) -> PreparedRun:
        """Everything that can be refused before a run starts is refused here."""
        flock, agent, values = self.flock, self.start_agent(start), {} if input is None else as_dict(input)
        if not isinstance(values, dict) or not all(map(str.__instancecheck__, values)):
            raise InputError(f"A run's input is a dict of `{agent.input_signature}`, not {shorten(repr(input))}.")
        if owner is not None:
            from flock.journal.rows import require_name

            require_name("An owner", owner)
        definition = self.definition(limits)
        analysis = flock._registry.analyse(definition, agent, [*values, *also_given])
        if flock.checks_first:
            analysis.report.raise_problems()
            if isinstance(output, type):
                analysis.check_output(output).raise_problems()
        if definition.limits.max_cost is not None:
            require_prices(analysis.models())
        if flock.temporal and deps is not None:
            fix = "Give the workers' flock `deps`, or `deps_for`, which makes them from a run's owner and input."
            raise WiringError(f"`deps` cannot travel to Temporal's workers. {fix}")
        deps_for = flock.deps_for if deps is None and not flock.temporal else None
        return PreparedRun(
            *(
                definition,
                agent,
                dict(values),
                flock.deps if deps is None else deps,
                deps_for,
                self.store,
                flock._running,
            ),
            is_recorded=bool(flock.journal or flock.temporal or analysis.expects_pause),
            is_cached=flock.cache,
            is_screened=analysis.has_output_guard,
            own_limits=limits,
            temporal=self.cluster(),
            owner=owner,
        )

    def start(self, prepared: PreparedRun, run_id: str | None = None, chat: Chat | None = None) -> Awaitable[Result]:
        """Run until the end or a pause."""
        if chat and chat.messages is not None:
            if chat.session is not None:
                raise InputError("Give `session` or `messages`, not both: each is the conversation so far.")
            prepared.conversation = Conversation.of(chat.messages)
        if chat is None or chat.session is None:
            return prepared.begin(run_id)
        from flock.core.sessions import take_turn

        def starting_at(agent: AnyAgent) -> PreparedRun:
            checked = self.prepare(agent, prepared.input, limits=prepared.own_limits)
            return replace(prepared, start=agent, is_screened=checked.is_screened)

        prepared.session, prepared.is_recorded = chat.session, True
        return take_turn(prepared, starting_at, run_id, chat.withdraw, chat.on_abandoned)

    async def resume(
        self,
        run_id: str,
        answer: Any = None,
        *,
        deps: Any = None,
        limits: Limits | None = None,
        owner: str | None = None,
        restart_at: Start = None,
        **attributes: Any,
    ) -> Result:
        """Go on with a recorded run. `attributes` are set on its `PreparedRun`."""
        from flock.journal.rows import ENDED

        row, store = await self.find(run_id, owner), self.store()
        restart = None if restart_at is None else self.start_agent(restart_at).name
        if restart and answer is not None:
            raise InputError("Give an answer or `restart_at`, not both: a restart withdraws the open questions.")
        while True:
            row, past = store.read(row.id, self.definition())
            if row.status == "unreadable" or (row.status == "cancelled" and row.format > 1):
                why = "was cancelled" if row.status == "cancelled" else "is a batch's row that could not be read"
                raise JournalError(f"Run {row.id} {why}, so it cannot go on. Start a new run, or fork this one.")
            answers = {} if answer is None else answers_by_id(answer, past.pending(row), row.id)
            if row.status in ENDED:
                result = Result(store.ended_run(row, past))
                for listener in attributes.get("listeners", ()):
                    listener(RunFinished(row.id, "", result.run.path[-1], result))
                return result
            prepared = replace(self.continuation(row, past, deps, limits, restart), answers=answers, **attributes)
            if (resumed := await prepared.resume(row, past, restart)) is not None:
                return resumed

    def continuation(
        self, row: RunRow, past: Past, deps: Any = None, limits: Limits | None = None, restart_at: str | None = None
    ) -> PreparedRun:
        """Raises if this flock cannot go on with the run."""
        if restart_at is None:
            self.store().require_fit(row, past)
        start, given = (restart_at, list(past.scope.variables)) if restart_at else past.restart or (row.start, [])
        prepared = self.prepare(
            start,
            past.input(),
            deps=deps,
            limits=limits or past.limits,
            owner=row.owner or None,
            also_given=[*given, *past.forked_in],
        )
        return replace(prepared, own_limits=limits, session=row.session, is_recorded=True)

    async def fork(
        self, run_id: str, step: int | str, values: Mapping[str, Any], *, owner: str | None = None, **options: Any
    ) -> Result:
        """A new run from just before `step`. The options are `deps` and `limits`."""
        if not isinstance(step, int | str):
            raise InputError(f"A step is given by its index or its agent's name, not as a {type(step).__name__}.")
        row, store, fork_id = await self.find(run_id, owner), self.store(), new_id()
        definition = self.definition()
        row, past = store.read(row.id, definition)
        if row.start not in definition.agents:
            store.require_fit(row, past)
        self.prepare(row.start, past.input(), also_given=[*past.forked_in, *values], **options)
        signatures = [s for a in definition.agents.values() for s in (a.input_signature, a.output_signature)]
        declared = [name for signature in signatures for name in signature.fields]
        for name in values.keys() - {*declared, *past.scope.input}:
            warnings.warn(f"The fork sets {name!r}, which no agent declares. {nearest(name, declared)}", stacklevel=3)
        store.fork(row.id, fork_id, step, values, definition)
        return await self.resume(fork_id, **options)

    async def cancel(self, run_id: str, *, owner: str | None = None) -> None:
        """End a running or paused run for good, whichever process holds it. Cancelling twice is no error."""
        stopper, store = self.flock._running.get(run_id := as_id(run_id)), self.store()
        if stopper and owner in (None, stopper.owner) and not store.has(run_id):
            stopper.stop(RunCancelledError(f"Run {run_id} was cancelled."))
            return
        await self.find(run_id, owner)
        if not await store.cancel(run_id) and (status := self.journal().summary(run_id).status) != "cancelled":
            raise JournalError(f"Run {run_id} has ended as {status}, so it cannot be cancelled.")
        if cluster := self.cluster():
            await cluster.cancel_if_running(run_id)

    def forget_session(self, session: str, owner: str | None) -> None:
        """Delete a conversation from the journal, and its runs from Temporal."""
        self._delete_workflows(owner or None, lambda run: run.session is not None and run.session == session)
        self.journal().forget_session(session, owner=owner)

    def forget_owner(self, owner: str) -> None:
        """The same for all of an owner."""
        self._delete_workflows(owner, lambda run: run.owner is not None)
        self.journal().forget_owner(owner)

    def _delete_workflows(self, owner: str | None, is_meant: Callable[[RunSummary], bool]) -> None:
        if cluster := self.cluster():
            runs = self.journal().runs(owner=owner, limit=None)
            run_blocking(cluster.delete([run.id for run in runs if run.owner == owner and is_meant(run)]))

    async def find(self, run_id: str, owner: str | None = None) -> RunRow:
        """A run's row, after the journal has learnt what Temporal knows. With an `owner`, only that owner's."""
        from flock.journal.rows import find_run, no_such_run

        run_id, store = as_id(run_id), self.store()
        if cluster := self.cluster():
            from flock.temporal.client import catch_up

            await catch_up(cluster, run_id, store)
        row = await store.database.read(partial(find_run, store.database, run_id))
        if owner not in (None, row.owner):
            raise no_such_run(store.database, run_id)
        return row

    async def replay(self, recording: Any, deps: Any = None) -> Result:
        """Run on a recording's input, with its models, tools and people played back."""
        from flock.journal.replay import Playback

        playback = Playback(recording, definition := self.definition())
        run = RunState(new_id(), LocalRuntime(), self.flock.deps if deps is None else deps, playback)
        run.open_store, run.owner, run.conversation = lambda: self.store().values, playback.owner, playback.conversation
        return await drive(Scope(run, definition, Budget(definition.limits), playback.input), playback.start, None)

    def cluster(self) -> Temporal | None:
        """The Temporal server that takes its steps, if any."""
        if not self.flock.temporal:
            return None
        from flock.temporal import Temporal

        return Temporal.of(self.flock.temporal)


def checked_limits(limits: Limits | None) -> Limits:
    if limits is None:
        return Limits()
    if not isinstance(limits, Limits):
        raise WiringError(f"limits takes Limits(...), not {limits!r}.")
    return limits
