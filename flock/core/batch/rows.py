"""How each row of a batch is run: anew, or as the run that an earlier pass made of the same content."""

from __future__ import annotations

import warnings
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from typing import TYPE_CHECKING, Any

from flock.common.names import Owner, is_within, owner_key, require_name
from flock.common.redaction import digest
from flock.common.values import only
from flock.core.batch.options import Deferred, Waiting
from flock.core.batch.outcomes import Batch, Outcome, run_rows
from flock.core.nested import inputs_of
from flock.core.runs.prepared import PreparedRun, new_id
from flock.core.runs.service import Input, RunService, Start
from flock.errors import FlockError, RunCancelledError, WiringError
from flock.limits import Budget, Limits, checked_limits, require_prices
from flock.models.calling.refusals import Refusals
from flock.results import FAILED, OUTDATED, Note, Result, Step

if TYPE_CHECKING:
    from flock.core.batch.sources import SourceHistory
    from flock.journal.write.batches import BatchRows

Begin = Callable[[Any, PreparedRun], Awaitable[Result]]
"""Runs a row. In a deferred batch it is called again in each wave."""
_POSITION = "flock.index"
"""An input that only numbers the rows."""


class FileRow(dict[str, Any]):
    """A batch's row that knows its line in a file, and why it cannot be run, if it cannot."""

    def __init__(self, values: Mapping[str, Any], line: int, error: FlockError | None = None) -> None:
        super().__init__(values)
        self.line, self.error = line, error


async def _begin_unless_sampled(prepared: PreparedRun) -> Result:
    """A row that an estimate has run is taken over, once."""
    sampled = prepared.service.sampled
    kept = sampled.get(key := sampled_key(prepared)) if sampled and not prepared.take_over else None
    if kept and kept[1].deps == prepared.deps:
        return sampled.pop(key)[0]
    return await prepared.begin()


def sampled_key(prepared: PreparedRun) -> str:
    """Any edit gives a flock a new mapping of agents. Whoever keeps this must keep the run, whose ids it has."""
    from flock.journal.format.codec import any_digest

    objects = [*map(id, (prepared.definition.agents, prepared.definition.model))]
    return any_digest([objects, prepared.start.name, prepared.owner, prepared.input, prepared.sample])


def _repeat_counter(service: RunService, start: Start) -> Callable[[Mapping[str, Any]], int]:
    """Gives how many equal rows came before one. A column that no agent declares makes no difference."""
    from flock.journal.format.codec import any_digest
    from flock.journal.storage.batches import Repeats

    repeats = Repeats()
    declared = inputs_of(service.analyse(start)).fields.keys() - {_POSITION}
    return lambda values: repeats.count(any_digest(sorted(only(values, declared).items())))[0]


def batch_of(
    service: RunService,
    start_agent: Start,
    inputs: Iterable[Input],
    concurrency: int,
    limits: Limits | Budget | None,
    batch_id: str | None,
    deps: Any,
    owner: Owner | None,
    begin: Begin | None = None,
    *,
    ordered: bool = True,
    deferred: Deferred | None = None,
) -> Batch:
    if concurrency < 1:
        raise WiringError(f"concurrency is at least 1, not {concurrency}.")
    flock, start = service.flock, service.start_agent(start_agent)
    budget = limits if isinstance(limits, Budget) else Budget(checked_limits(limits), "batch")
    row_limits = limits_of_a_row(budget)
    if flock.checks_first:  # Faults that no row could mend are raised now, once.
        service.analyse(start, [need.name for need in service.analyse(start).needs]).report.raise_problems()
    if budget.limits.max_cost is not None:
        require_prices(service.analyse(start).models())
    key = owner_key(owner)
    waves = None
    if deferred:
        from flock.core.batch.rereading import Reread
        from flock.core.batch.waves import Waves

        waves = Waves(service, start.name, deferred, budget, batch_id, key)
        batch_id = waves.batch_id
        inputs = Reread(inputs) if isinstance(inputs, Iterator) else inputs
    known, sources = (None, None) if batch_id is None else _earlier_passes(service, batch_id, key)
    if known:
        budget.usage += known.usage
    # A row that is woken later must find the limits, so such a batch has an id even if it was given none.
    keeps_limits = bool(flock.journal and (known or (budget.limits.given and service.analyse(start).may_pause)))
    batch_id = new_id()[:8] if keeps_limits and batch_id is None else batch_id
    count_repeat = None
    refusals = Refusals()
    has_warned = False
    forgotten_before = len(service.store().forgotten) if key else 0

    def each_row() -> AsyncGenerator[Outcome]:
        nonlocal count_repeat
        count_repeat = _repeat_counter(service, start) if flock.cache or service.sampled else None
        if known:
            known.begin_pass()
        return run_rows(inputs, run_row, concurrency, budget, ordered)

    async def run_row(index: int, row: Input) -> Result | None:
        if key and any(is_within(key, gone) for gone in service.store().forgotten[forgotten_before:]):
            stop = RunCancelledError("The batch's owner has been forgotten.")
            stop.affects_all = True
            raise stop
        line = row.line if isinstance(row, FileRow) else index + 1
        try:
            if isinstance(row, FileRow) and row.error:
                raise row.error
            prepared = service.prepare(start, row, deps=deps, limits=row_limits, owner=owner)
            prepared.sample = count_repeat(prepared.input) if count_repeat else 0
            run_id = known.next_id(start.name, prepared.input, line) if known else None
        except FlockError as error:
            if known and not error.affects_all:
                await known.refuse(flock.name, start.name, line, row, error)
            raise
        finally:  # Only now, since the rows must be counted in their order.
            if known and index == 0 and isinstance(inputs, Sized):
                await known.expect(len(inputs))
            if keeps_limits and index == 0:
                from flock.journal.write.batches import keep_limits

                await keep_limits(service.store().database, str(batch_id), key or "", budget.limits)
        if waves and waves.has_told(index):
            return None
        prepared.batch, prepared.batch_id, prepared.line = budget, batch_id, line
        before = await service.store().fetch(run_id) if run_id else None
        if run_id:
            prepared.take_over = partial(take_over, run_id)
        try:
            result = await (begin(row, prepared) if begin else _begin_unless_sampled(prepared))
        except Waiting:
            result = None
        except FlockError as error:
            if not (before and before.status in FAILED):  # Rows that are bad would otherwise stop every rerun.
                refusals.note(error)
            raise
        refusals.note(None)
        return result

    def take_over(run_id: str, prepared: PreparedRun) -> Awaitable[Result]:
        if prepared.service is not service:  # A further run for the row, such as its judge's.
            run_id += f"-{digest(prepared.input)}"
        return waves.run(partial(go_on, run_id), run_id, prepared) if waves else go_on(run_id, prepared)

    async def go_on(run_id: str, prepared: PreparedRun) -> Result:
        assert sources
        service = prepared.service
        await sources.record()
        try:
            if not await service.store().fetch(run_id):
                return await prepared.begin(run_id)
            before = await service.find(run_id)
            result = await service.resume(
                run_id, deps=deps, limits=row_limits, batch=budget, deferral=prepared.deferral
            )
        finally:
            await sources.record()
        now = service.store().about(prepared.definition).digest
        if before.status == result.run.status != "paused" and before.definition not in (None, now):
            mark_outdated(result, "under another definition of the flock")
        elif edited := await sources.edited_since(result.run):
            mark_outdated(result, f"before a change to the module {', '.join(edited)}")
        elif _has_outdated(result.run.steps):
            mark_outdated(result, "on the reply to a request that has changed since")
        return result

    def mark_outdated(result: Result, when: str) -> None:
        nonlocal has_warned
        last = result.run.steps[-1]
        last.notes = [*last.notes, Note(OUTDATED, f"This row ran {when}.")]
        if not has_warned:
            has_warned = True
            fix = "They are kept, and marked `outdated`. To run them again, give the batch a new id."
            warnings.warn(f"Batch {batch_id!r} has rows that ran {when}. {fix}", stacklevel=1)

    outcomes = waves.outcomes(each_row, ordered) if waves else each_row()
    return Batch(known.kept_open(outcomes, inputs) if known else outcomes, inputs)


def _has_outdated(steps: Iterable[Step]) -> bool:
    return any(any(note.kind == OUTDATED for note in step.notes) or _has_outdated(step.children) for step in steps)


def limits_of_a_row(batch: Budget) -> Limits | None:
    """Steps are counted for each row, and all else for the batch."""
    return Limits(max_steps=batch.limits.max_steps) if "max_steps" in batch.limits.given else None


def _earlier_passes(service: RunService, batch_id: Any, owner: str | None) -> tuple[BatchRows, SourceHistory]:
    from flock.core.batch.sources import SourceHistory
    from flock.journal.write.batches import BatchRows

    require_name("A batch", name := str(batch_id))
    if not service.flock.journal:
        raise WiringError("batch_id needs a journal to keep the finished rows in. Give the flock one, or leave it out.")
    store = service.store()
    return BatchRows(store.database, name, owner or "", service.names), SourceHistory(store.values, name, owner)
