"""`run --inputs`: a file's rows, through the flock and out again in order."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from flock.cli.exits import exit_for_statuses
from flock.cli.loading import is_definition, kept, split_spec
from flock.cli.options import Target
from flock.cli.out_file import OutFile, digest_of_file
from flock.cli.output import reserve_output, tell
from flock.cli.progress import ProgressBar
from flock.cli.questions import ask_until_done, explain_pause
from flock.cli.results import Layout, row_writer
from flock.common.names import Owner, owner_key
from flock.common.redaction import digest
from flock.common.threads import run_blocking
from flock.core.batch.frames import run_of
from flock.core.batch.options import Deferred, Repeated
from flock.core.batch.outcomes import Batch, Outcome
from flock.core.batch.rows import FileRow
from flock.core.runs.prepared import new_id
from flock.display.text import counts_text, usage_text
from flock.errors import FlockError
from flock.extend import Signature
from flock.journal.format.older import DEFAULT_MODELS
from flock.messages import Usage
from flock.models import resolve_model
from flock.models.choice import model_from_environment
from flock.results import FAILED
from flock.tables import json_line, read_rows
from flock.tables.paths import as_written, takes_files, with_paths

_ENDED = "flock.ended_batches"
"""The space of lasting values that has the deferred batch which each command finished last."""


class InputRows:
    """A checked file's rows as the flock's inputs. Each iteration reads the file afresh."""

    def __init__(
        self,
        path: Path,
        wanted: Signature,
        sets: Mapping[str, Any],
        encoding: str,
        limit: int | None,
        sheet: str | None = None,
    ) -> None:
        fields = [field for name, field in wanted.fields.items() if name not in sets]
        types = {field.name: as_written(field.annotation) for field in fields}
        self._rows = read_rows(path, types, [field.name for field in fields if field.required], encoding, sheet)
        self._files = {field.name: field.annotation for field in fields if takes_files(field.annotation)}
        self._sets = sets
        self._limit = limit
        self.columns = list(dict.fromkeys([*self._rows.columns, *sets]))
        self.replaced = [name for name in sets if name in self._rows.columns]
        self.identity = [digest_of_file(path), encoding, sorted(sets.items()), len(self), *([sheet] if sheet else [])]

    def __len__(self) -> int:
        return min(len(self._rows), self._limit or len(self._rows))

    def __iter__(self) -> Iterator[FileRow]:
        for row in islice(self._rows, self._limit):
            paths = {name: with_paths(row.values.get(name), kind) for name, kind in self._files.items()}
            values = {name: value for name, value in (row.values | paths).items() if paths.get(name, True)}
            yield FileRow(values | dict(self._sets), row.line, row.error)


@dataclass
class BatchJob:
    target: Target
    start: str
    rows: InputRows
    layout: Layout
    out: OutFile | None
    concurrency: int
    owner: Owner | None = None
    _outdated_rows: int = 0
    _is_repeated: bool = False

    def open(self, named_id: str | None, polls: bool = False) -> tuple[str | None, str | None]:
        """The batch's id, and the key by which the same command finds it again until it is finished.

        A command that `polls` is repeated blindly, so it finds its batch even after that.
        """
        flock = self.target.flock
        if named_id is not None or not flock.journal:
            return named_id, None
        key, *earlier = map(self._key, self._model_names())
        fresh = new_id()[:8]
        ended = run_blocking(flock.run_service.store().values.get(_ENDED, self._owned(key))) if polls else None
        batch_id = flock.run_service.journal().open_batch(key, ended or fresh, *earlier)
        self._is_repeated = batch_id == ended
        if self._is_repeated:
            tell(f"Batch {batch_id} has ended already. To run its rows anew, name another with --batch.")
        elif batch_id != fresh:
            tell(f"Continuing batch {batch_id}.")
        return batch_id, key

    def run(self, named_id: str | None, deferred: Deferred | None) -> int:
        """Gives the exit status."""
        flock = self.target.flock
        polls = bool(deferred and not deferred.wait)
        batch_id, key = self.open(named_id, polls)
        if deferred and self._is_repeated:
            deferred = Repeated(wait=False, allow_live=deferred.allow_live, progress=deferred.progress)
        batch = flock.run_batch(
            self.start, self.rows, concurrency=self.concurrency, batch_id=batch_id, owner=self.owner, deferred=deferred
        )
        bar = self._write(batch)
        if key:
            if deferred:
                run_blocking(flock.run_service.store().values.put(_ENDED, self._owned(key), batch_id, owner=self.owner))
            flock.run_service.journal().close_batch(key)
        if batch_id and (bar.failures or bar.statuses["paused"]):
            tell(f"To go on with the unfinished rows and keep the others, run it again with --batch {batch_id}")
        if self._outdated_rows:
            how = "With a new --batch" if polls else "Without --batch"
            tell(f"{self._outdated_rows:,} row(s) are outdated. {how}, this command now runs every row anew.")
        return exit_for_statuses(bar.statuses, self._outdated_rows > 0)

    def _owned(self, key: str) -> str:
        return digest([key, owner_key(self.owner)])

    def _write(self, batch: Batch) -> ProgressBar:
        """Gives the bar, which has counted the rows."""
        usage = Usage()
        on_screen = not self.out and reserve_output().is_terminal
        advice = "Run the same command again to continue." if self.target.flock.journal else ""
        bar = ProgressBar(len(self.rows), advice)
        with closing(batch), row_writer(self.layout, self.out, len(self.rows)) as write, bar:
            for outcome in batch:
                self._outdated_rows += outcome.outdated
                if on_screen or outcome.status == "paused":
                    bar.hide()
                if outcome.status == "paused":
                    outcome = self._answered(outcome)
                stops_all = outcome.error and outcome.error.affects_all
                if not (on_screen and stops_all):  # The command ends with that error, so it is shown once.
                    write(outcome)
                if outcome.status in FAILED and not (bar.failures or stops_all or on_screen):
                    tell(f"Row {outcome.input.line:,} is the first to fail: {outcome.error}")
                if run := run_of(outcome):
                    usage += run.usage
                bar.advance(outcome.status)
        tell(f"{counts_text(bar.statuses)}; {usage_text(usage)}.")
        return bar

    def _answered(self, outcome: Outcome) -> Outcome:
        assert outcome.result is not None
        try:
            result = ask_until_done(self.target, outcome.result)
        except FlockError as error:
            return Outcome(outcome.input, error=error)
        explain_pause(self.target, result.run)
        return Outcome(outcome.input, result)

    def _model_names(self) -> list[str | None]:
        """A model that nobody chose is no part of the command. Earlier releases took their default's name for it."""
        chosen = self.target.flock.model or model_from_environment()
        return [resolve_model(chosen).name] if chosen else [None, *DEFAULT_MODELS]

    def _key(self, model: str | None) -> str:
        file, name = split_spec(self.target.spec)
        parts = {"flock": [digest_of_file(file), name, self.start, model], "rows": self.rows.identity}
        if is_definition(file) and (spec := kept("--parts")):
            code, dict_name = split_spec(spec)
            parts["parts"] = [digest_of_file(code), dict_name]
        return hashlib.sha256(json_line(parts).encode()).hexdigest()
