from __future__ import annotations

from datetime import timedelta
from typing import Any

import click

from flock.cli.options import MOST_RUNS, duration, journal_option, namespace_option, owner_option
from flock.cli.output import tell
from flock.cli.recorded import open_journal
from flock.common.names import Owner
from flock.common.values import without_none
from flock.journal import Journal


def _forget(records: Journal, session: str | None, owner: Owner | None) -> str:
    if session is None:
        removed = records.forget_owner(owner or "")
        return (
            f"Deleted all that was stored for {owner!r}: {removed}." if removed else f"Nothing is stored for {owner!r}."
        )
    if removed := records.forget_session(session, owner=owner):
        return f"Deleted the session {session!r}: {removed}."
    if owner:
        return f"{owner!r} has no session {session!r}."
    return f"There is no session {session!r} without an owner. If it has one, add --owner NAME."


def _open(journal: str, run_ids: tuple[str, ...], temporal: str | None, **settings: Any) -> Journal:
    records = open_journal(journal, *run_ids)
    given = without_none(settings)
    if temporal is None:
        if given:
            raise click.UsageError(f"--{next(iter(given))} needs --temporal.")
        return records
    from flock.temporal import Temporal

    return Journal(journal, temporal=Temporal(temporal, **given))


@click.command("prune")
@click.argument("run_ids", metavar="[RUN]...", nargs=-1)
@journal_option
@click.option(
    "--older-than", type=duration, metavar="AGE", help="Delete runs and conversations this old: 12h, 30d, 2w."
)
@click.option("--keep", type=click.IntRange(0, MOST_RUNS), metavar="N", help="Spare the newest N runs.")
@click.option("--unfinished", is_flag=True, help="Delete paused and failed runs and unfinished batches too.")
@click.option("--session", metavar="NAME", help="Delete this conversation, with its runs.")
@owner_option
@click.option("--cache", is_flag=True, help="Empty the step cache.")
@click.option("--temporal", metavar="HOST:PORT", help="Delete the runs from this Temporal server and its store too.")
@namespace_option
@click.option("--store", metavar="URL", help="Where Temporal's large values are. By default $FLOCK_STORE.")
def command(
    run_ids: tuple[str, ...],
    journal: str,
    older_than: timedelta | None,
    keep: int | None,
    unfinished: bool,
    session: str | None,
    owner: Owner | None,
    cache: bool,
    **cluster: Any,
) -> None:
    """Delete runs, a session or an owner, or what is older than an age."""
    by_age = older_than is not None or keep is not None
    if "" in (session, owner):  # As from an unset shell variable. Left out, the option would delete something else.
        raise click.UsageError("--session and --owner each need a name, which is not empty.")
    if session or owner:
        if run_ids or by_age or unfinished or cache:
            raise click.UsageError("--session and --owner go with no other choice of what to delete.")
        tell(_forget(_open(journal, (), **cluster), session, owner))
        return
    if run_ids and by_age:
        raise click.UsageError("Give run ids, or --older-than and --keep, not both.")
    if not (run_ids or by_age) and (unfinished or not cache):
        raise click.UsageError("Say what to delete: run ids, --older-than, --keep (0 for all) or --cache.")
    records = _open(journal, run_ids, **cluster)
    if run_ids:
        tell(f"Deleted {records.delete(*run_ids)}.")
    elif by_age:
        tell(f"Deleted {records.delete_old(older_than=older_than, keep=keep or 0, unfinished=unfinished)}.")
    if cache:
        records.clear_cache()
        tell("Emptied the step cache.")
