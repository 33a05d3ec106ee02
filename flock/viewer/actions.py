"""What a person does in the viewer. A run goes on in the background, whatever becomes of the request."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

from flock.agents.handoff import FINISH
from flock.common.threads import in_background, run_blocking
from flock.common.values import as_text
from flock.core import Flock, RunService
from flock.core.nested import inputs_of
from flock.core.runs.background import BackgroundRun, Work
from flock.core.runs.prepared import new_id
from flock.core.runs.service import Chat
from flock.core.runs.steering import send_message
from flock.core.runs.waking import send_signal
from flock.display.html.words import gist
from flock.errors import ConflictError, InputError, LimitError, nearest
from flock.extend import Analysis, AnyAgent, Signature
from flock.journal.format.rows import RunRow
from flock.journal.read.outline import RunOutline
from flock.journal.read.steps import LoggedStep
from flock.journal.reports.listings import Browser
from flock.journal.reports.statistics import by_agent
from flock.viewer.forms import Typed, checked, read
from flock.viewer.live import Live
from flock.viewer.source import Source

Values = Mapping[str, Typed]


class AnsweredAlready(ConflictError):
    """Someone else's answer has counted."""


class Actions:
    """Its methods block. Most give the id of the run that it acted on."""

    def __init__(self, browser: Browser, source: Source) -> None:
        self._browser, self.source, self.live = browser, source, Live()
        self._routes_taken = lru_cache(4)(lambda flock, _period: by_agent(browser, flock=flock).routes)
        self._at_work: set[BackgroundRun] = set()
        self.queued: dict[str, tuple[str | None, Mapping[str, Any]]] = {}
        """The messages that wait for their turn, by the id that their run will have, each after its session."""
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def flock_of(self, row: RunRow) -> Flock | None:
        """A journal may hold the runs of other flocks too."""
        flock = self.source.flock
        return flock if flock and flock.name == row.flock and row.start in flock.agents else None

    def agent_of(self, outline: RunOutline, step: LoggedStep) -> AnyAgent | None:
        if not (flock := self.flock_of(outline.row)):
            return None
        analysis = _analysis_with(flock, outline, step)
        return analysis.graph.nodes[step.agent].agent if analysis else flock.agents.get(step.agent)

    def routes_from(self, outline: RunOutline, step: LoggedStep) -> list[str]:
        """The agents that could have followed a step. Without the flock's file, those that have followed that agent."""
        if (flock := self.flock_of(outline.row)) and (analysis := _analysis_with(flock, outline, step)):
            routing = analysis.graph.nodes[step.agent].routing
            declared = [route.target for route in routing.routes if route.target]
            finish = [FINISH for route in routing.routes if route.outcome == "finish"]
            targets = declared if routing.routes_known else analysis.graph.definition.agents
            return list(dict.fromkeys([*targets, *finish]))
        taken = [*self._routes_taken(outline.row.flock, time.monotonic() // 10).get(step.agent, ())]
        return sorted({*taken, step.hand_off.next_agent} - {"", "end", "unsure", "exhausted"})

    def start(self, start: str | None, values: Values, session: str | None = None) -> str:
        service = self.source.require().run_service
        given = checked(inputs_of(service.analyse(start)), read(values))
        given = checked(service.start_agent(start).input_signature, given, {})
        chat = Chat(session, withdraw=True)
        run_id = new_id()
        self.queued[run_id] = session, given
        self.live.version += 1
        try:
            return self._set_going(service, run_id, lambda: service.start(service.prepare(start, given), run_id, chat))
        finally:
            del self.queued[run_id]
            self.live.version += 1

    def answer(self, run_id: str, question: str, values: Values, by: str | None) -> str:
        service, answer = self._service(run_id), read(values)
        try:
            if question not in [asked.id for asked in self._browser.outline(run_id).run.pending]:
                raise ConflictError("This question is not open any more.")
            work = partial(service.resume, run_id, {question: answer}, by=by)
            return self._set_going(service, run_id, work, to_its_end=True)
        except ConflictError as error:
            counted = (given for given in self._browser.outline(run_id).answers_given() if given.address == question)
            why = next(
                (f"{g.by or 'Someone'} had answered {as_text(g.result)}." for g in counted if not g.is_error), error
            )
            raise AnsweredAlready(f"Your answer did not count. {why}") from None

    def signal(self, run_id: str, name: str, values: Values) -> str:
        service = self._service(run_id)
        run_blocking(send_signal(service, run_id, name, read(values)))
        if not service.flock.temporal:
            with suppress(ConflictError):  # It does not wait for this signal yet, or another process has woken it.
                self._set_going(service, run_id, lambda: service.resume(run_id, woken_at=time.time()))
        return run_id

    def send(self, run_id: str, values: Values) -> str:
        run_blocking(send_message(self._service(run_id), run_id, read(values).get("text", ""), None, None, None))
        return run_id

    def resume(self, run_id: str, values: Values) -> str:
        """`values` may raise the limit that it reached."""
        service, outline, limits = self._service(run_id), self._browser.outline(run_id), None
        if (reached := limit_reached(outline)) and reached.limit in (raised := read(values)):
            limits = replace(outline.limits or service.flock.limits, **{reached.limit: raised[reached.limit]})
        return self._set_going(service, run_id, lambda: service.resume(run_id, limits=limits), to_its_end=True)

    def cancel(self, run_id: str) -> str:
        flock = self.flock_of(self._browser.outline(run_id).row)
        run_blocking((flock.run_service if flock else self._service(run_id)).cancel(run_id))
        return run_id

    def fork(self, run_id: str, address: str, values: Values) -> str:
        """From a step, with other inputs, or from the round of its loop that `values` name."""
        service, outline = self._service(run_id), self._browser.outline(run_id)
        if not address:
            address, values = read(values).get("round", ""), {}
        inputs = step.inputs if (step := outline.steps.get(address)) else {}
        agent = step and self.agent_of(outline, step)
        changed = checked(agent.input_signature if agent else Signature(), read(values, inputs), inputs)
        fork_id, point = new_id(), int(address) if re.fullmatch("-?[0-9]+", address) else address
        return self._set_going(service, fork_id, lambda: service.fork(run_id, point, changed, fork_id=fork_id))

    def correct(self, run_id: str, address: str, route: str | None, values: Values, confirms: bool) -> tuple[str, int]:
        """Gives what it has noted, and its revision. With `confirms`, the outputs left out count as right too."""
        step = step_at(outline := self._browser.outline(run_id), address)
        if route is not None:
            if route not in (routes := self.routes_from(outline, step)):
                raise InputError(f"{step.agent!r} has no route to {route!r}. {nearest(route, routes)}")
            return f"Labelled as {route}: {gist(step.inputs)}", self._browser.review(run_id, address, route)
        earlier, agent = outline.corrections.get(address), self.agent_of(outline, step)
        outputs = {**step.outputs, **(reviewed := earlier.outputs if earlier else {})}
        if unknown := (changed := read(values, outputs)).keys() - outputs.keys():
            raise InputError(f"{step.agent!r} has no output {min(unknown)!r}. {nearest(min(unknown), outputs)}")
        changed = checked(agent.output_signature if agent else Signature(), changed, outputs)
        revision = self._browser.review(run_id, address, (outputs if confirms else reviewed) | changed)
        return f"Labelled as {gist(changed or outputs)}: {gist(step.inputs)}", revision

    def _service(self, run_id: str) -> RunService:
        row = self._browser.outline(run_id).row
        if self.source.flock and self.source.require() and (flock := self.flock_of(row)):
            return flock.run_service
        raise InputError(f"This needs the file of the flock {row.flock!r}. Start the viewer as: flockctl view FILE.py")

    def _set_going(self, service: RunService, run_id: str, work: Work, to_its_end: bool = False) -> str:
        """Wait until the run has begun, from when on its errors are in the journal, or else until it ends or pauses."""

        async def wait() -> BaseException | None:
            async with self._turns.setdefault(run_id, asyncio.Lock()):  # Answers may come faster than it takes them.
                self._at_work.add(run := BackgroundRun(service, run_id, work, self.live.hear))
                run.task.add_done_callback(lambda _: self._forget(run_id, run))
                await (run.ended() if to_its_end else run.begun())
                return run.error if to_its_end or not run.began else None

        if error := in_background(wait()).result():
            raise error
        return run_id

    def _forget(self, run_id: str, run: BackgroundRun) -> None:
        self._at_work.discard(run)
        self.live.forget(run_id)


def _analysis_with(flock: Flock, outline: RunOutline, step: LoggedStep) -> Analysis | None:
    """The one that has the step's agent. It follows the callers, since a nested flock may reuse a name."""
    found = None
    within = [flock.run_service.analyse(outline.row.start)]
    for address in reversed([step.address, *step.address.ancestors()]):
        if on_the_way := outline.steps.get(address):
            found = next((one for one in _nearest_first(within) if on_the_way.agent in one.graph.nodes), None)
            if found:  # An agent that calls itself has no analysis below it.
                within = [child or found for _, child in found.children[found.graph.nodes[on_the_way.agent]]] or within
    return found


def _nearest_first(analyses: list[Analysis]) -> Iterator[Analysis]:
    """These, and then those below them, for a step whose caller has not finished."""
    while analyses:
        yield from analyses
        analyses = [child for one in analyses for calls in one.children.values() for _, child in calls if child]


def limit_reached(outline: RunOutline) -> LimitError | None:
    """The error of a run that stopped at one of its own limits."""
    error = outline.failure and outline.failure.failure and outline.failure.failure.error()
    return error if isinstance(error, LimitError) and error.allowed is not None else None


def step_at(outline: RunOutline, address: str) -> LoggedStep:
    if address not in outline.steps:
        raise InputError(f"Run {outline.run.id} has no step {address!r}.")
    return outline.steps[address]
