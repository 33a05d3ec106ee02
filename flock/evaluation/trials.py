"""Runs candidate prompts on labelled rows, within one budget of calls, and remembers the best."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

from flock.common.threads import in_background
from flock.common.values import as_text
from flock.core import Flock
from flock.core.batch.outcomes import Outcome
from flock.core.notebook import is_followed
from flock.errors import FlockError, LimitError
from flock.evaluation.cases import Case, LabelledRow
from flock.evaluation.evaluating import with_cache
from flock.evaluation.prompts import Prompts
from flock.evaluation.report import Report
from flock.evaluation.scorer import Scorer
from flock.extend import FlockAgent, Signature
from flock.limits import Budget, Limits
from flock.messages import Message, ModelChoice, Reply, Usage
from flock.results import Result


class Stop(BaseException):
    """Ends the search. DSPy would score an `Exception` as 0 and go on."""


class _Allowance(Budget):
    """A call that fails counts too."""

    def settle(self, usage: Usage | None) -> None:
        super().settle(usage or Usage(calls=1))


class Trials:
    """Its methods block, and any thread may call them."""

    def __init__(self, flock: Flock, scorer: Scorer, validation: Sequence[LabelledRow], max_calls: int) -> None:
        self.flock = with_cache(flock)
        self.scorer = scorer
        self.validation = validation
        self.budget = _Allowance(Limits(max_calls=max_calls), "batch")
        self.stopped_by: FlockError | None = None
        self.failed_proposals: list[FlockError] = []
        self._tried: dict[str, tuple[Prompts, Flock, dict[int, Case]]] = {}
        self._validated = {id(row) for row in validation}
        self._asked = Counter[str]()
        self._running: set[Future[Result]] = set()
        self._lock = threading.Lock()
        self._closed = False

    @property
    def spent(self) -> bool:
        return isinstance(self.stopped_by, LimitError) and self.stopped_by.limit == "max_calls"

    def case(self, prompts: Prompts, row: LabelledRow) -> Case:
        key = prompts.model_dump_json()
        with self._lock:
            if key not in self._tried:
                self._tried[key] = prompts, prompts.apply(self.flock), {}
        _, flock, cases = self._tried[key]
        if id(row) in cases:
            return cases[id(row)]
        outcome = self._run(flock, self.scorer.start, row.inputs)
        try:
            case = self.scorer.mark(row, outcome)
        except FlockError as error:
            self.stopped_by = error
            raise Stop from None
        return cases.setdefault(id(row), case) if id(row) in self._validated else case

    def reports(self) -> list[tuple[Prompts, Report]]:
        """Of the candidates that have been scored on every validation row, in the order of their first trial."""
        return [
            (prompts, Report(self.flock.name, [cases[id(row)] for row in self.validation]))
            for prompts, _, cases in self._tried.values()
            if len(cases) == len(self.validation) > 0
        ]

    def propose(
        self, model: ModelChoice, messages: list[Message], outputs: Signature | None, settings: Mapping[str, Any]
    ) -> Reply:
        """An optimiser's own call, as a run, so that it is counted, recorded and cached like any other."""
        request = {"messages": messages, "settings": settings}
        with self._lock:
            self._asked[key := as_text(request)] += 1
            request["sample"] = self._asked[key]  # type: ignore[assignment]
        flock = Flock(f"{self.flock.name} proposer", model=model or self.flock.model, agents=[_Proposer(outputs)])
        flock.journal, flock.cache = self.flock.journal, True
        flock.run_service.stores = self.flock.run_service.stores
        outcome = self._run(flock, None, request)
        if outcome.result is None:
            assert outcome.error
            self.failed_proposals.append(outcome.error)
            raise outcome.error
        return Reply(text := outcome.result["text"], parsed=text)

    def close(self, abandon: bool) -> None:
        """Start no more runs, and see those under way to their end, so that the count of calls is final."""
        with self._lock:
            self._closed = True
            running = list(self._running)
        if abandon:
            for run in running:
                run.cancel()
        else:
            wait(running)

    def _run(self, flock: Flock, start: str | None, inputs: Mapping[str, Any]) -> Outcome:
        async def run() -> Result:
            is_followed.set(True)  # Or a notebook would draw every trial.
            prepared = flock.run_service.prepare(start, inputs)
            prepared.batch = self.budget
            return await prepared.begin()

        with self._lock:
            if self._closed or self.stopped_by:
                raise Stop
            self._running.add(running := in_background(run()))
        try:
            outcome = Outcome(inputs, running.result())
        except FlockError as error:
            if error.affects_all:
                self.stopped_by = self.stopped_by or error
                raise Stop from None
            outcome = Outcome(inputs, error=error)
        except Exception:
            if running.cancelled():
                raise Stop from None
            raise
        with self._lock:
            self._running.discard(running)
        return outcome


class _Proposer(FlockAgent):
    input = "messages: list, settings: dict, sample: int"
    output = "text: str"
    pure = True

    def __init__(self, outputs: Signature | None) -> None:
        super().__init__("proposer")
        self._outputs = outputs

    async def evaluate(self, inputs: dict[str, Any]) -> dict[str, Any]:
        reply = await self.context.complete(inputs["messages"], self._outputs, **inputs["settings"])
        return {"text": as_text(reply.parsed) if self._outputs else reply.text}
