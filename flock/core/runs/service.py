"""Starts, follows, answers and cancels a flock's runs. `Flock` itself, servers, the viewer and commands all use it."""

from __future__ import annotations

import asyncio
import os
import time
import warnings
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from pydantic import BaseModel

from flock import events
from flock.address import ROOT
from flock.common.names import Owner, owner_key, owner_of
from flock.common.threads import invoke
from flock.core.registry import AgentRegistry
from flock.core.runs.prepared import PreparedRun, as_id, new_id
from flock.core.runs.stopping import Stopper
from flock.engine.check.analysis import Analysis
from flock.engine.declare.agent import AnyAgent, FlockAgent
from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import Signature, classes_in
from flock.engine.llm.conversation import Conversation
from flock.engine.run.runtime import LocalRuntime
from flock.engine.run.scheduler import drive
from flock.engine.run.scope import RunState, Scope, Store
from flock.errors import ConflictError, InputError, ResumeError, RunCancelledError, WiringError, nearest, shorten
from flock.limits import Budget, Limits, require_prices
from flock.messages import Message
from flock.models import resolve_model
from flock.results import ENDED, Effect, Question, Result, Step
from flock.trust import MARKS, marked

if TYPE_CHECKING:
    from flock.core.batch.deferring import RunRequests
    from flock.core.flock import Flock
    from flock.core.runs.answers import What
    from flock.core.runs.sessions import OnAbandoned
    from flock.journal import Journal
    from flock.journal.format.rows import RunRow
    from flock.journal.read.log import RunLog
    from flock.journal.read.resumable import ResumableLog
    from flock.journal.write.runs import RunStore
    from flock.temporal import Temporal

_ANSWER_PATIENCE_SECONDS = 60
_LOOK_SECONDS = 0.02

Start = str | AnyAgent | None
ForkPoint = int | str | Step | Effect
Input = Mapping[str, Any] | BaseModel | None


class Client(NamedTuple):
    """Who has sent a server its messages."""

    is_customer: bool
    is_whole: bool
    """True if they are all of the conversation, so that a session's turn which they lack was taken back."""


class Chat(NamedTuple):
    """The conversation that a run continues: a session's, or the caller's own messages."""

    session: str | None = None
    messages: Sequence[Message] | None = None
    withdraw: bool = False
    """Whether to drop a question that the session waits on."""
    on_abandoned: OnAbandoned | None = None
    client: Client | None = None
    """A server's client may have messages and a session."""


class RunService:
    """All that one flock keeps between runs: its agents, its stores, and the runs that are under way here.

    It is `flock.run_service`. A copy of a flock has a service of its own, which shares these with `original`.
    """

    def __init__(self, flock: Flock, registry: AgentRegistry, original: RunService | None = None) -> None:
        self.flock = flock
        self.registry = registry
        self.stores: dict[str | None, RunStore] = original.stores if original else {}
        """By location. With no journal that is None, and the store is in memory."""
        self.running: dict[str, Stopper] = original.running if original else {}
        self.sampled: dict[str, tuple[Result, PreparedRun]] = original.sampled if original else {}
        """The rows that an estimate has run, until a batch takes them over."""
        self._definition: Definition | None = None
        self._budgets = WeakValueDictionary[tuple[str, str], Budget]()
        """Those of the batches whose rows are being woken."""

    def definition(self, limits: Limits | None = None) -> Definition:
        """The flock as it is now, with these limits over its own."""
        flock = self.flock
        known = self._definition
        agents = self.registry.agents
        limits = flock.limits.updated(limits)
        if not (
            known
            and known.agents is agents
            and (known.limits is limits or known.limits == limits)
            and known.model is flock.model
            and known.callables is flock.callables
            and known.name is flock.name
            and known.modules is flock.modules
            and known.guards is flock.guards
            and known.denies_after_untrusted is (flock.after_untrusted == "deny")
        ):
            parts = tuple(flock.modules), tuple(flock.guards), self.registry.called_only, self.registry.is_replaced
            known = Definition(
                flock.name,
                agents,
                flock.model,
                limits,
                flock.callables,
                resolve_model,
                *parts,
                flock.after_untrusted == "deny",
            )
            self._definition = known
        return known

    def start_agent(self, start: Start = None) -> AnyAgent:
        """The agent that a name stands for, or the first. An agent object joins the flock."""
        if start is None:
            if not (agents := self.registry.agents):
                raise WiringError("The flock has no agents. Add one with add_agent.")
            return next(iter(agents.values()))
        if isinstance(start, str):
            return self.registry.agents.get(start) or self.definition().agent(start)
        if not (isinstance(start, FlockAgent) and self.registry.has(start)):
            self.flock.add_agent(start)
        return self.registry.agents[start.name]

    def analyse(self, start: Start = None, given: Iterable[str] = ()) -> Analysis:
        """The check of runs that start there with inputs of these names."""
        agent = self.start_agent(start)
        return self.registry.analyse(self.definition(), agent, given)

    def store(self) -> RunStore:
        """Where its runs are kept. With no journal that is memory, which holds paused runs, sessions and the cache."""
        location = os.fspath(self.flock.journal) if self.flock.journal else None
        if location not in self.stores:
            from flock.journal.write.runs import RunStore

            self.stores.setdefault(location, RunStore(location))
        return self.stores[location]

    def values(self) -> Store:
        """The lasting values of its models, modules and tools."""
        return self.store().values

    def log(self, row: RunRow) -> RunLog:
        """A new log for a run, to read on in. It knows the flock's classes."""
        from flock.journal.read.log import RunLog

        return RunLog(row, self.store().decoder(self.definition()))

    def journal(self) -> Journal:
        """Its store, for reading and tidying."""
        from flock.journal import Journal

        return Journal(self.store().database)

    def prepare(
        self,
        start: Start,
        input: Input,
        deps: Any = None,
        limits: Limits | None = None,
        owner: Owner | None = None,
        output: Any = None,
        also_given: Sequence[str] = (),
    ) -> PreparedRun:
        """Everything that can be refused before a run starts is refused here."""
        flock = self.flock
        agent = self.start_agent(start)
        values = {} if input is None else agent.input_signature.values_of(input)
        if not isinstance(values, dict) or not all(map(str.__instancecheck__, values)):
            raise InputError(f"A run's input is a dict of `{agent.input_signature}`, not {shorten(repr(input))}.")
        definition = self.definition(limits)
        analysis = self.registry.analyse(definition, agent, [*values, *also_given])
        if flock.checks_first:
            analysis.report.raise_problems()
            if isinstance(output, type):
                analysis.check_output(output).raise_problems()
        if definition.limits.max_cost is not None:
            require_prices(analysis.models())
        if flock.temporal and deps is not None:
            fix = "Give the workers' flock `deps`, or `deps_for`, which makes them from a run's owner and input."
            raise WiringError(f"`deps` cannot travel to Temporal's workers. {fix}")
        return PreparedRun(
            self,
            definition,
            agent,
            dict(values),
            deps,
            is_recorded=bool(flock.journal or flock.temporal or analysis.expects_pause),
            is_screened=analysis.has_output_guard,
            own_limits=limits,
            temporal=self.cluster(),
            owner=owner_key(owner),
            also_returned=[*Signature.of(output).fields] if output and classes_in(output) else (),
        )

    async def deps(self, given: Any, owner: str | None, input: Mapping[str, Any], resumed: RunRow | None = None) -> Any:
        """The `deps` of a run, wherever it runs: those given, else what `deps_for` makes, else the flock's.

        A run that began with its own is never resumed with the flock's, or with none.
        """
        if resumed:
            self._require_deps(given, resumed)
        if given is None and self.flock.deps_for:
            return await invoke(self.flock.deps_for, owner_of(owner), input)
        return self.flock.deps if given is None else given

    def _require_deps(self, given: Any, row: RunRow) -> None:
        if row.has_deps and given is None and not self.flock.deps_for:
            fix = "Pass them again as `deps=`, or give the flock `deps_for`, or its server `restart_deps`."
            raise ResumeError(
                f"Run {row.id} was given deps of its own, which are never stored. {fix} The run is as it was."
            )

    def start(self, prepared: PreparedRun, run_id: str | None = None, chat: Chat | None = None) -> Awaitable[Result]:
        """Run until the end or a pause."""
        if chat and chat.messages is not None:
            if chat.session is not None and not chat.client:
                raise InputError("Give `session` or `messages`, not both: each is the conversation so far.")
            given = prepared.conversation = self._marked(Conversation.of(chat.messages), prepared)
            if chat.client:
                brought = [(0, turn) for turn in given.turns]
                is_customers = chat.client.is_customer
                prepared.conversation = Conversation(system=given.system, brought=brought, is_customers=is_customers)
        if chat is None or chat.session is None:
            return prepared.begin(run_id)
        from flock.core.runs.sessions import take_turn

        def starting_at(agent: AnyAgent) -> PreparedRun:
            checked = self.prepare(agent, prepared.input, limits=prepared.own_limits)
            return replace(prepared, start=agent, is_screened=checked.is_screened)

        prepared.session = chat.session
        prepared.is_recorded = True
        return take_turn(prepared, starting_at, run_id, chat)

    def _marked(self, given: Conversation, prepared: PreparedRun) -> Conversation:
        """A caller's history does not say what its answers were made from, so where that matters they are untrusted."""
        is_outsiders = not prepared.definition.untrusted.isdisjoint(prepared.input)
        if not (is_outsiders or (given.turns and self.analyse(prepared.start, prepared.input).report.exposures)):
            return given
        marks = {MARKS: marked("the caller's history", "")}
        turns = [[m if m["role"] == "user" and not is_outsiders else marks | m for m in turn] for turn in given.turns]
        return replace(given, turns=turns, is_marked=True)

    async def resume(
        self,
        what: What,
        answer: Any = None,
        *,
        by: str | None = None,
        deps: Any = None,
        limits: Limits | None = None,
        owner: Owner | None = None,
        restart_at: Start = None,
        listeners: Sequence[events.Listener] = (),
        batch: Budget | None = None,
        woken_at: float = 0.0,
        deferral: RunRequests | None = None,
    ) -> Result:
        """Go on with a recorded run. `batch` is the budget of the batch whose row it is.

        With `woken_at`, it raises `ConflictError` unless the run is due by then, so that only one process wakes it.
        """
        from flock.core.runs.answers import bound_answers, require_nothing_deferred, require_open, run_id_of

        row = await self.find(run_id_of(what), owner)
        restart = None if restart_at is None else self.start_agent(restart_at).name
        if restart and answer is not None:
            raise InputError("Give an answer or `restart_at`, not both: a restart withdraws the open questions.")
        if not isinstance(by, str | None):
            raise InputError(f"`by` is the name of the person who answers, not {shorten(repr(by))}.")
        store = self.store()
        answers = None
        batch = await self._budget_of(row) if woken_at and row.batch else batch
        patience = time.monotonic() + _ANSWER_PATIENCE_SECONDS
        while True:
            log = await store.database.read(partial(store.read, row.id, self.definition()))
            if (row := log.row).is_closed:
                why = "is a batch's row that could not be read" if row.unreadable else "was cancelled"
                refusal = ConflictError(f"Run {row.id} {why}, so it cannot go on. Start a new run, or fork this one.")
                refusal.run = log.load()
                raise refusal
            if woken_at and (row.due is None or row.due > woken_at):
                raise ConflictError(f"Run {row.id} is not due.")
            if row.batch and not deferral:
                require_nothing_deferred(log)
            if answers is None:
                answers = {} if restart else bound_answers(what, answer, log)
            if not (self.flock.temporal and row.status == "running"):  # Then only its workflow knows.
                require_open(answers, log)
            if row.status not in ENDED and await store.database.read(partial(store.must_wait, row)):
                await self._until_idle(row, patience if answers else 0)
                continue
            if row.status in ENDED:
                result = Result(log.ended_run())
                for listener in listeners:
                    listener(events.RunFinished(row.id, ROOT, result.run.path[-1], result))
                return result
            if not (log.upcoming or log.misfit):  # It has taken its last step, so there is none to give up.
                restart = None
            prepared = self.continuation(log, deps, limits, restart)
            prepared.answers = answers
            prepared.answered_by = by
            prepared.listeners = listeners
            prepared.batch = batch
            prepared.woken_at = woken_at
            prepared.deferral = deferral
            if (resumed := await prepared.resume(log, row, restart)) is not None:
                return resumed

    async def _budget_of(self, row: RunRow) -> Budget | None:
        from flock.journal.write.batches import budget_of

        key = row.owner, row.batch or ""
        budget = self._budgets.get(key) or await budget_of(self.store().database, row)
        return budget and self._budgets.setdefault(key, budget)

    async def _until_idle(self, row: RunRow, deadline: float) -> None:
        """An answer waits while the run is at work on the answer to another question, or its session on a turn."""
        store = self.store()
        while await store.database.read(partial(store.must_wait, row)):
            if time.monotonic() > deadline:
                process = str(row.lease or os.getpid()).partition("-")[0]
                raise ConflictError(f"Run {row.id} is still running, in process {process}.")
            await asyncio.sleep(_LOOK_SECONDS)
            row = await self.find(row.id)

    def continuation(
        self, log: ResumableLog, deps: Any = None, limits: Limits | None = None, restart_at: str | None = None
    ) -> PreparedRun:
        """Raises if this flock cannot go on with the run."""
        if restart_at is None:
            log.require_fit()
        given = [*log.also_given, *(log.scopes[ROOT] if restart_at else ())]
        given += log.conversation.follows_up["values"] if log.conversation and log.conversation.follows_up else ()
        owner = owner_of(log.row.owner)
        prepared = self.prepare(
            restart_at or log.start,
            log.fresh_input(),
            deps,
            (log.limits or Limits()).updated(limits),
            owner,
            None,
            given,
        )
        return replace(
            prepared, own_limits=limits, session=log.row.session, is_recorded=True, uses_cache=log.uses_cache
        )

    async def fork(
        self,
        run_id: str,
        step: ForkPoint,
        values: Mapping[str, Any],
        *,
        owner: Owner | None = None,
        fork_id: str | None = None,
        **options: Any,
    ) -> Result:
        """A new run from just before `step`. The options are `deps` and `limits`."""
        if not isinstance(step := getattr(step, "address", step), int | str):
            raise InputError(
                f"A step is given by its index, its agent's name or its address, not {shorten(repr(step))}."
            )
        from flock.journal.write.forks import add_fork

        row = await self.find(run_id, owner)
        store = self.store()
        definition = self.definition()
        log = await store.database.read(partial(store.read, row.id, definition))
        if row.start not in definition.agents:
            log.require_fit()
        options["limits"] = log.limits.updated(options.get("limits")) if log.limits else options.get("limits")
        self.prepare(row.start, log.fresh_input(), also_given=[*log.also_given, *values], **options)
        signatures = [s for a in definition.agents.values() for s in (a.input_signature, a.output_signature)]
        declared = [name for signature in signatures for name in signature.fields]
        for name in values.keys() - {*declared, *log.input_values}:
            warnings.warn(f"The fork sets {name!r}, which no agent declares. {nearest(name, declared)}", stacklevel=3)
        self._require_deps(options.get("deps"), row)
        await store.database.read(partial(add_fork, store, log, fork_id := fork_id or new_id(), step, values))
        return await self.resume(fork_id, **options)

    async def cancel(self, run_id: str, *, owner: Owner | None = None) -> None:
        """End a running or paused run for good, whichever process holds it. With a journal, twice is no error."""
        stopper = self.running.get(run_id := as_id(run_id))
        store = self.store()
        if stopper and owner_key(owner) in (None, stopper.owner) and not await store.fetch(run_id):
            stopper.stop(RunCancelledError(f"Run {run_id} was cancelled."))
            return
        is_open = (await self.find(run_id, owner)).status in ("running", "paused")  # Only a write upgrades a journal.
        is_ended_now = is_open and await store.cancel(run_id)
        if not is_ended_now and (status := (await self.find(run_id)).status) != "cancelled":
            raise ConflictError(f"Run {run_id} has ended as {status}, so it cannot be cancelled.")
        if cluster := self.cluster():
            await cluster.cancel_if_running(run_id)

    def questions(self, owner: Owner | None = None, to: str | None = None) -> list[Question]:
        """The open questions of this flock's paused runs, oldest first."""
        from flock.journal.reports.questions import open_questions

        if to not in (None, "staff", "customer"):
            raise InputError(f"A question is put to 'staff' or 'customer', not {shorten(repr(to))}.")
        store = self.store()
        found = open_questions(store.database, self.flock.name, owner_key(owner), store.decoder(self.definition()))
        return [question for question in found if to in (None, question.to)]

    @property
    def names(self) -> tuple[str, ...]:
        """Of the flocks whose sessions and batches it may read. Its own comes first."""
        return self.flock.name, *self.flock.shares_with

    def require_own_session(self, session: str, owner: Owner | None) -> None:
        from flock.journal.write.sessions import require_own

        require_own(self.store().database, owner_key(owner) or "", session, self.names)

    async def find(self, run_id: str, owner: Owner | None = None) -> RunRow:
        """A run's row, after the journal has learnt what Temporal knows. With an `owner`, only that owner's."""
        from flock.journal.storage.runs import find_run, no_such_run
        from flock.journal.write.sessions import require_among

        run_id = as_id(run_id)
        store = self.store()
        if cluster := self.cluster():
            from flock.temporal.client import catch_up

            await catch_up(cluster, run_id, store)
        row = await store.database.read(partial(find_run, store.database, run_id))
        if owner_key(owner) not in (None, row.owner):
            raise no_such_run(store.database, run_id)
        if row.session or row.batch:
            require_among(self.names, row.flock, f"Run {row.id}")
        return row

    async def replay(self, recording: Any, deps: Any = None) -> Result:
        """Run on a recording's input, with its models, tools and people played back."""
        from flock.journal.read.playback import Playback

        playback = Playback(recording, definition := self.definition())
        row = playback.index.row
        deps = await self.deps(deps, row.owner or None, playback.input)
        run = RunState(new_id(), LocalRuntime(), deps, replay=playback, conversation=playback.conversation)
        run.open_store = self.values
        run.owner = row.owner or None
        scope = Scope(run, definition, Budget(definition.limits), playback.input)
        return await drive(scope, row.start, None, playback.end)

    def cluster(self) -> Temporal | None:
        """The Temporal server that takes its steps, if any."""
        if not self.flock.temporal:
            return None
        from flock.temporal import Temporal

        return Temporal.of(self.flock.temporal)
