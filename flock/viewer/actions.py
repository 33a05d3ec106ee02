"""What a person does in the viewer. A run goes on in the background, whatever becomes of the request."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated, Any
from weakref import WeakValueDictionary

from fastapi import Body

from flock.agents.handoff import FINISH
from flock.common.threads import in_background, run_blocking
from flock.common.values import as_text, only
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

ACTIONS = ("start", "answer", "signal", "send", "resume", "cancel", "fork", "correct", "uncorrect")
"""The methods of `Actions` that are routes. Their parameters are the fields of the request's body."""

Values = dict[str, Typed]
Text = Annotated[str, Body(embed=True)]
Maybe = Annotated[str | None, Body()]
Flag = Annotated[bool, Body()]
Done = dict[str, Any]
"""The `run` to show next, with any words that are `said` to the person, and what would `undo` the action."""


class AnsweredAlready(ConflictError):
    """Someone else's answer has counted."""


class Actions:
    """Its methods block."""

    def __init__(self, browser: Browser, source: Source) -> None:
        self.browser = browser
        self.source = source
        self.live = Live()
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
        flock = self.flock_of(outline.row)
        if flock and (analysis := _analysis_with(flock, outline, step)):
            routing = analysis.graph.nodes[step.agent].routing
            declared = [route.target for route in routing.routes if route.target]
            finish = [FINISH for route in routing.routes if route.outcome == "finish"]
            targets = declared if routing.routes_known else analysis.graph.definition.agents
            return list(dict.fromkeys([*targets, *finish]))
        taken = [*self._routes_taken(outline.row.flock, time.monotonic() // 10).get(step.agent, ())]
        return sorted({*taken, step.hand_off.next_agent} - {"", "end", "unsure", "exhausted"})

    def start(self, values: Values, start: Maybe = None, session: Maybe = None) -> Done:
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

    def answer(self, run: Text, question: Text, values: Values, by: Maybe = None) -> Done:
        service = self._service(run)
        work = partial(service.resume, run, {question: read(values)}, by=by or None)
        try:
            if question not in [asked.id for asked in self.browser.outline(run).run.pending]:
                raise ConflictError("This question is not open any more.")
            return self._set_going(service, run, work, to_its_end=True) | {"said": "Your answer counted."}
        except ConflictError as error:
            why = str(error)
        for given in self.browser.outline(run).answers_given():
            if given.address == question and not given.is_error:
                why = f"{given.by or 'Someone'} had answered {as_text(given.result)}."
                break
        raise AnsweredAlready(f"Your answer did not count. {why}")

    def signal(self, run: Text, name: Text, values: Values) -> Done:
        service = self._service(run)
        run_blocking(send_signal(service, run, name, read(values)))
        if not service.flock.temporal:
            with suppress(ConflictError):  # It does not wait for this signal yet, or another process has woken it.
                self._set_going(service, run, lambda: service.resume(run, woken_at=time.time()))
        return {"run": run, "said": f"The signal {name!r} was sent."}

    def send(self, run: Text, values: Values) -> Done:
        run_blocking(send_message(self._service(run), run, read(values).get("text", ""), None, None, None))
        return {"run": run, "said": "The run's model will get your message."}

    def resume(self, run: Text, values: Values | None = None) -> Done:
        """`values` may raise the limit that it reached."""
        service = self._service(run)
        outline = self.browser.outline(run)
        reached = limit_reached(outline)
        raised = only(read(values or {}), [reached.limit] if reached else [])
        limits = replace(outline.limits or service.flock.limits, **raised) if raised else None
        return self._set_going(service, run, lambda: service.resume(run, limits=limits), to_its_end=True)

    def cancel(self, run: Text) -> Done:
        flock = self.flock_of(self.browser.outline(run).row)
        run_blocking((flock.run_service if flock else self._service(run)).cancel(run))
        return {"run": run}

    def fork(self, run: Text, step: Annotated[int | str, Body()], values: Values) -> Done:
        """From a step, with other inputs, or from the round of its loop that `values` name."""
        service = self._service(run)
        outline = self.browser.outline(run)
        address = str(step)
        if not address:
            address = read(values).get("round", "")
            values = {}
        logged = outline.steps.get(address)
        inputs = logged.inputs if logged else {}
        agent = logged and self.agent_of(outline, logged)
        changed = checked(agent.input_signature if agent else Signature(), read(values, inputs), inputs)
        fork_id = new_id()
        point = int(address) if re.fullmatch("-?[0-9]{1,18}", address) else address
        return self._set_going(service, fork_id, lambda: service.fork(run, point, changed, fork_id=fork_id))

    def correct(self, run: Text, step: Text, values: Values, route: Maybe = None, confirms: Flag = False) -> Done:
        """Label a step's route, or else its outputs. With `confirms`, the outputs left out count as right too."""
        outline = self.browser.outline(run)
        if not (logged := outline.steps.get(step)):
            raise InputError(f"Run {run} has no step {step!r}.")
        right: str | dict[str, Any]
        if route is None:
            right, label = self._right_outputs(outline, logged, values, confirms)
        elif route in (routes := self.routes_from(outline, logged)):
            right = label = route
        else:
            raise InputError(f"{logged.agent!r} has no route to {route!r}. {nearest(route, routes)}")
        revision = self.browser.review(run, step, right)
        undo = {"run": run, "step": step, "revision": revision, "is_route": route is not None}
        return {"run": run, "said": f"Labelled as {label}: {gist(logged.inputs)}", "undo": undo}

    def uncorrect(self, run: Text, step: Text, revision: Annotated[int, Body()], is_route: Flag) -> Done:
        self.browser.withdraw_review(run, step, revision, is_route=is_route)
        return {"run": run}

    def _right_outputs(
        self, outline: RunOutline, step: LoggedStep, values: Values, confirms: bool
    ) -> tuple[dict[str, Any], str]:
        """All the outputs that a person has now labelled, and a few words for those that are new."""
        earlier = outline.corrections.get(step.address)
        reviewed = earlier.outputs if earlier else {}
        outputs = {**step.outputs, **reviewed}
        changed = read(values, outputs)
        for name in sorted(changed.keys() - outputs.keys()):
            raise InputError(f"{step.agent!r} has no output {name!r}. {nearest(name, outputs)}")
        agent = self.agent_of(outline, step)
        changed = checked(agent.output_signature if agent else Signature(), changed, outputs)
        return (outputs if confirms else reviewed) | changed, gist(changed or outputs)

    def _service(self, run_id: str) -> RunService:
        row = self.browser.outline(run_id).row
        if self.source.flock and self.source.require() and (flock := self.flock_of(row)):
            return flock.run_service
        raise InputError(f"This needs the file of the flock {row.flock!r}. Start the viewer as: flockctl view FILE.py")

    def _set_going(self, service: RunService, run_id: str, work: Work, to_its_end: bool = False) -> Done:
        """Wait until the run has begun, since later errors are in the journal. `to_its_end` waits until it stops."""

        async def wait() -> BaseException | None:
            async with self._turns.setdefault(run_id, asyncio.Lock()):  # Answers may come faster than it takes them.
                run = BackgroundRun(service, run_id, work, self.live.hear)
                self._at_work.add(run)
                run.task.add_done_callback(lambda _: self._forget(run_id, run))
                await (run.ended() if to_its_end else run.begun())
                return run.error if to_its_end or not run.began else None

        if error := in_background(wait()).result():
            raise error
        return {"run": run_id}

    def _forget(self, run_id: str, run: BackgroundRun) -> None:
        self._at_work.discard(run)
        self.live.forget(run_id)


def _analysis_with(flock: Flock, outline: RunOutline, step: LoggedStep) -> Analysis | None:
    """The analysis that has the step's agent. It follows the callers, since a nested flock may reuse a name."""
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
