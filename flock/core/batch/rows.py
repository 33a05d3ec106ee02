"""How each row of a batch is run: anew, or as the run that an earlier pass made of the same content."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sized
from typing import TYPE_CHECKING, Any

from flock.core.batch.outcomes import OUTDATED, Batch, run_rows
from flock.core.runs.service import Input, RunService, Start
from flock.errors import FlockError, RunCancelledError, WiringError
from flock.limits import Budget, Limits, checked_limits, require_prices
from flock.results import Note, Result

if TYPE_CHECKING:
    from flock.core.batch.sources import SourceHistory
    from flock.journal.write.batches import BatchRows


class FileRow(dict[str, Any]):
    """A batch's row that knows its line in a file, and why it cannot be run, if it cannot."""

    def __init__(self, values: Mapping[str, Any], line: int, error: FlockError | None = None) -> None:
        super().__init__(values)
        self.line, self.error = line, error


def batch_of(
    service: RunService,
    start_agent: Start,
    inputs: Iterable[Input],
    concurrency: int,
    limits: Limits | None,
    batch_id: str | None,
    deps: Any,
    owner: str | None,
) -> Batch:
    if concurrency < 1:
        raise WiringError(f"concurrency is at least 1, not {concurrency}.")
    flock, start = service.flock, service.start_agent(start_agent)
    budget = Budget(checked_limits(limits), "batch")
    row_limits = Limits(max_steps=budget.limits.max_steps) if "max_steps" in budget.limits.given else None
    if flock.checks_first:  # Faults that no row could mend are raised now, once.
        service.analyse(start, [need.name for need in service.analyse(start).needs]).report.raise_problems()
    if budget.limits.max_cost is not None:
        require_prices(service.analyse(start).models())
    known, sources = (None, None) if batch_id is None else _earlier_passes(service, batch_id, owner)
    if known:
        budget.usage = known.usage
    has_warned = False
    times_forgotten = owner and service.store().times_forgotten[owner]

    async def run_row(index: int, row: Input) -> Result:
        if owner and service.store().times_forgotten[owner] != times_forgotten:
            stop = RunCancelledError("The batch's owner has been forgotten.")
            stop.affects_all = True
            raise stop
        line = row.line if isinstance(row, FileRow) else index + 1
        if known and index == 0 and isinstance(inputs, Sized):
            await known.expect(len(inputs))
        try:
            if isinstance(row, FileRow) and row.error:
                raise row.error
            prepared = service.prepare(start, row, deps=deps, limits=row_limits, owner=owner)
            run_id = known.next_id(start.name, prepared.input) if known else None
        except FlockError as error:
            if known and not error.affects_all:
                await known.refuse(flock.name, start.name, line, row, error)
            raise
        prepared.batch, prepared.batch_id, prepared.line = budget, batch_id, line
        if not (run_id and sources):
            return await prepared.begin()
        await sources.record()
        try:
            if not service.store().row(run_id):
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


def _earlier_passes(service: RunService, batch_id: Any, owner: str | None) -> tuple[BatchRows, SourceHistory]:
    from flock.core.batch.sources import SourceHistory
    from flock.journal.format.rows import require_name
    from flock.journal.write.batches import BatchRows

    require_name("A batch", name := str(batch_id))
    if not service.flock.journal:
        raise WiringError("batch_id needs a journal to keep the finished rows in. Give the flock one, or leave it out.")
    store = service.store()
    return BatchRows(store.database, name, owner or "", service.names), SourceHistory(store.values, name, owner)
