"""What a person does in the viewer. A run goes on in the background, whatever becomes of the request."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from flock.agents.handoff import FINISH
from flock.core import Flock, RunService
from flock.core.nested import inputs_of
from flock.core.service import Chat
from flock.errors import InputError, nearest
from flock.events import Event, RunStarted
from flock.extend import Analysis, AnyAgent, Signature, in_background, run_blocking, watching
from flock.journal.browser import Browser
from flock.journal.figures import by_agent
from flock.journal.outline import Outline, StoredStep
from flock.journal.rows import RunRow
from flock.limits import Limits
from flock.viewer.forms import Typed, checked, read
from flock.viewer.live import Live
from flock.viewer.source import Source

Values = Mapping[str, Typed]


class Actions:
    """Its methods block, and each gives the id of the run that it acted on."""

    def __init__(self, browser: Browser, source: Source) -> None:
        self._browser, self.source, self.live = browser, source, Live()
        self._routes_taken = lru_cache(4)(lambda flock, _period: by_agent(browser, flock=flock).routes)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def flock_of(self, row: RunRow) -> Flock | None:
        """A journal may hold the runs of other flocks too."""
        flock = self.source.flock
        return flock if flock and flock.name == row.flock and row.start in flock.agents else None

    def agent_of(self, outline: Outline, step: StoredStep) -> AnyAgent | None:
        if not (flock := self.flock_of(outline.row)):
            return None
        analysis = _analysis_with(flock, outline, step)
        return analysis.graph.nodes[step.agent].agent if analysis else flock.agents.get(step.agent)

    def routes_from(self, outline: Outline, step: StoredStep) -> list[str]:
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
        service = RunService(self.source.require())
        given = checked(inputs_of(service.analyse(start)), read(values))
        given = checked(service.start_agent(start).input_signature, given, {})
        chat = Chat(session, withdraw=True)
        return self._until_it_starts(lambda: service.start(service.prepare(start, given), None, chat))

    def answer(self, run_id: str, question: str, values: Values) -> str:
        service = self._service(run_id)
        if question not in [asked.id for asked in self._browser.outline(run_id).run.pending]:
            raise InputError("This question is not open any more.")
        return self._until_it_ends(run_id, lambda: service.resume(run_id, {question: read(values)}))

    def resume(self, run_id: str, values: Values) -> str:
        """`values` may raise the limit that it reached."""
        service, outline, limits = self._service(run_id), self._browser.outline(run_id), None
        if (reached := limit_reached(outline.row)) and reached[0] in (raised := read(values)):
            so_far = Limits(**outline.limits) if outline.limits else service.definition().limits
            limits = replace(so_far, **{reached[0]: raised[reached[0]]})
        return self._until_it_ends(run_id, lambda: service.resume(run_id, limits=limits))

    def cancel(self, run_id: str) -> str:
        flock = self.flock_of(self._browser.outline(run_id).row)
        run_blocking((RunService(flock) if flock else self._service(run_id)).cancel(run_id))
        return run_id

    def fork(self, run_id: str, index: int, values: Values) -> str:
        service, outline = self._service(run_id), self._browser.outline(run_id)
        inputs = step.inputs if (step := outline.steps.get(str(index))) else {}
        agent = step and self.agent_of(outline, step)
        changed = checked(agent.input_signature if agent else Signature(), read(values, inputs), inputs)
        return self._until_it_starts(lambda: service.fork(run_id, index, changed))

    def correct(self, run_id: str, address: str, route: str | None, values: Values, confirms: bool) -> str:
        """With `confirms`, the outputs that `values` leaves out count as right too."""
        step = step_at(outline := self._browser.outline(run_id), address)
        if route is not None:
            if route not in (routes := self.routes_from(outline, step)):
                raise InputError(f"{step.agent!r} has no route to {route!r}. {nearest(route, routes)}")
            self._browser.review(run_id, address, route)
            return run_id
        earlier, agent = outline.corrections.get(address), self.agent_of(outline, step)
        outputs = {**step.outputs, **(reviewed := earlier.outputs if earlier else {})}
        if unknown := (changed := read(values, outputs)).keys() - outputs.keys():
            raise InputError(f"{step.agent!r} has no output {min(unknown)!r}. {nearest(min(unknown), outputs)}")
        changed = checked(agent.output_signature if agent else Signature(), changed, outputs)
        self._browser.review(run_id, address, (outputs if confirms else reviewed) | changed)
        return run_id

    def _service(self, run_id: str) -> RunService:
        row = self._browser.outline(run_id).row
        if self.source.flock and self.source.require() and (flock := self.flock_of(row)):
            return RunService(flock)
        raise InputError(f"This needs the file of the flock {row.flock!r}. Start the viewer as: flockctl view FILE.py")

    def _until_it_starts(self, begin: Callable[[], Awaitable[Any]]) -> str:
        """From then on, its errors are in the journal."""
        started = Future[str]()

        def hear(event: Event) -> None:
            if isinstance(event, RunStarted) and not started.done():
                started.set_result(event.run_id)
            if started.done() and event.run_id == started.result():
                self.live.hear(event)

        async def work() -> None:
            try:
                with watching(hear, text=True):
                    result = await begin()
                if not started.done():  # A worker ran it.
                    started.set_result(result.run.id)
            except Exception as error:
                if not started.done():
                    started.set_exception(error)
                    return
            self.live.forget(started.result())

        in_background(work())
        return started.result()

    def _until_it_ends(self, run_id: str, go_on: Callable[[], Awaitable[Any]]) -> str:
        async def work() -> None:
            async with self._turns.setdefault(run_id, asyncio.Lock()):  # Answers may come faster than it takes them.
                try:
                    with watching(lambda event: self.live.hear(event) if event.run_id == run_id else None, text=True):
                        await go_on()
                finally:
                    self.live.forget(run_id)

        in_background(work()).result()
        return run_id


def _analysis_with(flock: Flock, outline: Outline, step: StoredStep) -> Analysis | None:
    """The one that has the step's agent. It follows the callers, since a nested flock may reuse a name."""
    parts, found = step.address.split("/"), None
    within = [RunService(flock).analyse(outline.row.start)]
    for address in ("/".join(parts[: end + 1]) for end in range(len(parts))):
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


def limit_reached(row: RunRow) -> tuple[str, float] | None:
    """The name and the value of the run's own limit at which it stopped."""
    found = re.match(r"LimitError: .*?The run reached (max_\w+)=(\d+(?:\.\d+)?(?:e-\d+)?)", row.error or "")
    return (found[1], float(found[2])) if found else None


def step_at(outline: Outline, address: str) -> StoredStep:
    if address not in outline.steps:
        raise InputError(f"Run {outline.run.id} has no step {address!r}.")
    return outline.steps[address]
