"""How each row of a batch is run: anew, or as the run that an earlier pass made of the same content."""

from __future__ import annotations

import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sized
from typing import TYPE_CHECKING, Any

from flock.common.names import Owner, is_within, owner_key, require_name
from flock.common.values import only
from flock.core.batch.outcomes import OUTDATED, Batch, run_rows
from flock.core.nested import inputs_of
from flock.core.runs.prepared import PreparedRun
from flock.core.runs.service import Input, RunService, Start
from flock.errors import FlockError, RunCancelledError, WiringError
from flock.limits import Budget, Limits, checked_limits, require_prices
from flock.results import Note, Result

if TYPE_CHECKING:
    from flock.core.batch.sources import SourceHistory
    from flock.journal.write.batches import BatchRows

Begin = Callable[[Any, PreparedRun], Awaitable[Result]]
"""Runs a row of a batch that has no id."""
_POSITION = "flock.index"
"""An input that only numbers the rows."""


class FileRow(dict[str, Any]):
    """A batch's row that knows its line in a file, and why it cannot be run, if it cannot."""

    def __init__(self, values: Mapping[str, Any], line: int, error: FlockError | None = None) -> None:
        super().__init__(values)
        self.line, self.error = line, error


async def begin_unless_sampled(_row: Input, prepared: PreparedRun) -> Result:
    """A row that an estimate has run is taken over, once."""
    sampled = prepared.service.sampled
    if sampled and (kept := sampled.pop(sampled_key(prepared), None)):
        return kept[0]
    return await prepared.begin()


def sampled_key(prepared: PreparedRun) -> str:
    """Any edit gives a flock a new mapping of agents. Whoever keeps this must keep the definition, whose ids it has."""
    from flock.journal.format.codec import any_digest

    objects = [*map(id, (prepared.definition.agents, prepared.definition.model, prepared.deps))]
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
    begin: Begin = begin_unless_sampled,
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
    known, sources = (None, None) if batch_id is None else _earlier_passes(service, batch_id, key)
    if known:
        budget.usage = known.usage
    count_repeat = _repeat_counter(service, start) if flock.cache or service.sampled else None
    has_warned = False
    forgotten_before = len(service.store().forgotten) if key else 0

    async def run_row(index: int, row: Input) -> Result:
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
            run_id = known.next_id(start.name, prepared.input) if known else None
        except FlockError as error:
            if known and not error.affects_all:
                await known.refuse(flock.name, start.name, line, row, error)
            raise
        finally:  # Only now, since the rows must be counted in their order.
            if known and index == 0 and isinstance(inputs, Sized):
                await known.expect(len(inputs))
        prepared.batch, prepared.batch_id, prepared.line = budget, batch_id, line
        if not (run_id and sources):
            return await begin(row, prepared)
        await sources.record()
        try:
            if not await service.store().fetch(run_id):
                return await prepared.begin(run_id)
            before = await service.find(run_id)
            result = await service.resume(run_id, deps=deps, limits=row_limits, batch=budget)
        finally:
            await sources.record()
        now = service.store().about(prepared.definition).digest
        if before.status == result.run.status != "paused" and before.definition not in (None, now):
            mark_outdated(result, "under another definition of the flock")
        elif edited := await sources.edited_since(result.run):
            mark_outdated(result, f"before a change to the module {', '.join(edited)}")
        return result

    def mark_outdated(result: Result, when: str) -> None:
        nonlocal has_warned
        last = result.run.steps[-1]
        last.notes = [*last.notes, Note(OUTDATED, f"This row ran {when}.")]
        if not has_warned:
            has_warned = True
            fix = "They are kept, and marked `outdated`. To run them again, give the batch a new id."
            warnings.warn(f"Batch {batch_id!r} has rows that ran {when}. {fix}", stacklevel=1)

    outcomes = run_rows(inputs, run_row, concurrency, budget)
    return Batch(known.kept_open(outcomes, inputs) if known else outcomes, inputs)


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
