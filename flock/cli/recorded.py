"""Finds a journal and a run in it. Naming one that is not there is bad usage, not a failed run."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from flock.common.threads import run_blocking
from flock.core import Flock
from flock.errors import InputError, JournalError
from flock.journal import Journal


def open_journal(path: str | os.PathLike[str] | None, *run_ids: str) -> Journal:
    """An existing journal that holds these runs."""
    if path is None:
        raise click.UsageError("This command needs the journal.")
    with refusing():
        journal = Journal(path)
        for run_id in run_ids:
            journal.summary(run_id)
    return journal


def journal_with(flock: Flock, run_id: str) -> Journal:
    """The flock's journal, which first learns of the run from Temporal if that is where it runs."""
    if flock.journal and flock.temporal:
        with refusing():
            run_blocking(flock.run_service.find(run_id))
    return open_journal(flock.journal, run_id)


@contextmanager
def refusing() -> Iterator[None]:
    """What the journal refuses before any run has started is bad input."""
    try:
        yield
    except JournalError as error:
        if error.run:
            raise
        raise InputError(str(error)) from error
