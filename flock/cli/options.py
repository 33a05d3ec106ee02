"""The arguments and options that commands share."""

from __future__ import annotations

import functools
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import click

from flock.cli.loading import kept, load_flock
from flock.cli.output import reserve_output, tell
from flock.common.files import refuse_empty
from flock.common.log import log
from flock.common.redaction import public_url
from flock.common.values import without_empty
from flock.core import Flock
from flock.core.batch.options import Deferred

Command = Callable[..., Any]
"""The function of a command, which its options decorate."""
Decorator = Callable[[Command], Command]

DEFAULT_JOURNAL = ".flock/journal.db"
MOST_RUNS = 10**9
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
FLOCK_FILE = "FILE.py[:name]|FILE.yaml"

start_option = click.option("--start", metavar="AGENT", help="The agent to start at. By default, the first.")
journal_option = click.option(
    "--journal",
    metavar="PATH",
    callback=lambda _context, _option, given: journal_for(None, given),
    help=f"The journal. By default $FLOCK_JOURNAL, else {DEFAULT_JOURNAL}.",
)
own_journal_option = click.option(
    "--journal", metavar="PATH", help=f"By default the flock's own, else $FLOCK_JOURNAL, else {DEFAULT_JOURNAL}."
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Let --out replace whatever file is there.")
cache_option = click.option("--cache", is_flag=True, help="Reuse the steps that have not changed.")
concurrency_option = click.option(
    "--concurrency", type=click.IntRange(1), metavar="N", default=8, help="Rows at once; 8 by default."
)
encoding_option = click.option(
    "--encoding", default="utf-8-sig", metavar="NAME", help="Of the --inputs file; UTF-8 by default."
)
sheet_option = click.option(
    "--sheet", metavar="NAME", help="Of the --inputs workbook; by default the one that has the columns."
)


owner_option = click.option(
    "--owner",
    metavar="NAME",
    multiple=True,
    callback=lambda _context, _option, levels: levels[0] if len(levels) == 1 else levels or None,
    help="Whose it is. Give it once for each of an owner's levels.",
)
namespace_option = click.option(
    "--namespace", metavar="NAME", help="Temporal's. By default $TEMPORAL_NAMESPACE, else default."
)
estimate_option = click.option("--estimate", is_flag=True, help="Only say what it would cost. Nothing is run.")
sample_option = click.option(
    "--sample", type=click.IntRange(0), default=0, metavar="N", help="Let --estimate run N rows, which the job reuses."
)


def _kept_option(name: str, **details: Any) -> Decorator:
    """An option that is read with `kept`, from anywhere in the command."""
    return click.option(
        name, expose_value=False, callback=lambda context, _option, given: context.meta.update({name: given}), **details
    )


events_option = _kept_option(
    "--stream", is_flag=True, help="Print a single run's events as they happen, a JSON line each, before its result."
)
parts_option = _kept_option(
    "--parts",
    metavar="FILE.py[:name]",
    help="The Python objects that a YAML file names: those of this file, or of a dict in it.",
)
trust_option = _kept_option(
    "--trust", is_flag=True, help="Let a YAML file name servers, which get your keys, and any path for its journal."
)


def duration(text: str) -> timedelta:
    if not (found := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?) ?([smhdw])", text.strip())):
        raise click.BadParameter(f"{text!r} is not an age or a length of time. Write it like 90m, 12h, 30d or 2w.")
    return timedelta(**{_UNITS[found[2]]: float(found[1])})


def may_defer(command: Command) -> Command:
    """Gives the command `deferred`. Each of these options implies the first."""

    @click.option("--deferred", is_flag=True, help="Use the providers' batch APIs: half the price, in slow waves.")
    @click.option("--no-wait", is_flag=True, help="Defer, send, and exit with 3. The same command goes on later.")
    @click.option("--deadline", type=duration, metavar="TIME", help="Defer, but ask live what is out after, say, 6h.")
    @click.option("--allow-live", is_flag=True, help="Defer, but ask live the models that have no batch API.")
    @functools.wraps(command)
    def with_options(
        *target: Target, deferred: bool, no_wait: bool, deadline: timedelta | None, allow_live: bool, **rest: Any
    ) -> None:
        options = Deferred(deadline=deadline, wait=not no_wait, allow_live=allow_live, progress=tell)
        command(*target, deferred=options if deferred or options != Deferred(progress=tell) else None, **rest)

    return with_options


def set_option(help: str) -> Decorator:
    """`--set KEY=VALUE`, repeated, as a dict of texts called `sets`."""

    def parse(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
        texts: dict[str, str] = {}
        for pair in pairs:
            key, equals, text = pair.partition("=")
            if not (equals and key.strip()):
                raise click.BadParameter(f"{pair!r} is not KEY=VALUE.")
            if texts.setdefault(key.strip(), text) != text:
                raise click.BadParameter(f'{key!r} is set twice. Give a list as JSON: \'{key}=["a", "b"]\'.')
        return texts

    return click.option("--set", "sets", multiple=True, metavar="KEY=VALUE", callback=parse, help=help)


@dataclass(frozen=True)
class Target:
    """A loaded flock, and the words that would load it in the same way again."""

    flock: Flock
    spec: str
    options: Mapping[str, Any]
    """Each option that was given, by its name. A flag's value is True."""

    def command(self, name: str, *arguments: str) -> str:
        words = ["flockctl", name, self.spec, *arguments]
        for option, value in self.options.items():
            words += [f"--{option}"] if value is True else [f"--{option}", value]
        return shlex.join(words)


def runs_a_flock(command: Command) -> Command:
    """Takes the flock's file and the options for running it, and gives the command a `target`."""

    @click.argument("spec", metavar=FLOCK_FILE)
    @parts_option
    @trust_option
    @click.option("--model", metavar="MODEL", help="Replaces the flock's model. An agent's own model stays.")
    @own_journal_option
    @click.option("--no-journal", is_flag=True, help="Record nothing.")
    @cache_option
    @click.option("--temporal", metavar="HOST:PORT", help="Run on the workers of this Temporal server.")
    @namespace_option
    @click.option("--queue", metavar="NAME", help="Temporal's task queue. By default the flock's name.")
    @click.option("--store", metavar="URL", help="Where Temporal's large values go. By default $FLOCK_STORE.")
    @click.option("-v", "--verbose", is_flag=True, help="Log to standard error.")
    @functools.wraps(command)
    def load(
        spec: str, model: str | None, journal: str | None, no_journal: bool, cache: bool, verbose: bool, **rest: Any
    ) -> Any:
        if journal is not None and no_journal:
            raise click.UsageError("Give --journal or --no-journal, not both.")
        reserve_output()
        flock = load_flock(spec)
        flock.model = model or flock.model
        flock.cache = cache or flock.cache
        flock.journal = None if no_journal else journal_for(flock, journal)
        if verbose:
            log.enable("flock")
        cluster = {name: given for name in ("temporal", "namespace", "queue", "store") if (given := rest.pop(name))}
        _choose_cluster(flock, **cluster)
        if model and flock.temporal and click.get_current_context().info_name != "worker":
            raise click.UsageError("On Temporal the workers' model answers. Give --model to `flockctl worker`.")
        given = {"parts": kept("--parts"), "model": model, "journal": journal and journal_name(journal), **cluster}
        given |= {"trust": kept("--trust"), "cache": cache}
        return command(Target(flock, spec, without_empty(given)), **rest)

    return load


def journal_for(flock: Flock | None, given: str | None) -> str | os.PathLike[str]:
    """The one that is given, else the flock's own, else the environment's, else the default."""
    refuse_empty("--journal", given)
    chosen = given or (flock and flock.journal) or os.environ.get("FLOCK_JOURNAL", DEFAULT_JOURNAL)
    refuse_empty("$FLOCK_JOURNAL", chosen)
    return chosen


def journal_name(location: str | os.PathLike[str]) -> str:
    """As it may be shown: a URL without its login."""
    return public_url(str(location)) if "://" in str(location) else str(location)


def _choose_cluster(flock: Flock, temporal: str | None = None, **settings: Any) -> None:
    if not (temporal or settings):
        return
    if not (chosen := flock.temporal or temporal):
        raise click.UsageError(f"--{next(iter(settings))} needs --temporal.")
    from flock.temporal import Temporal

    cluster = Temporal.of(chosen)
    flock.temporal = replace(cluster, address=temporal or cluster.address, **settings)
