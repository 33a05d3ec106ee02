"""The arguments and options that commands share."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import click

from flock.cli.loading import PARTS, TRUST, is_trusted, load_flock, parts_spec
from flock.cli.output import reserve_output, tell
from flock.common.log import log
from flock.common.redaction import public_url
from flock.core import Flock

DEFAULT_JOURNAL = ".flock/journal.db"
MOST_RUNS = 10**9
FLOCK_FILE = "FILE.py[:name]|FILE.yaml"

start_option = click.option("--start", metavar="AGENT", help="The agent to start at. By default, the first.")
journal_option = click.option(
    "--journal",
    metavar="PATH",
    envvar="FLOCK_JOURNAL",
    default=DEFAULT_JOURNAL,
    help=f"The journal. By default $FLOCK_JOURNAL, else {DEFAULT_JOURNAL}.",
)


EVENTS = "flock.events"
events_option = click.option(
    "--stream",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _option, given: context.meta.update({EVENTS: given}),
    help="Print a single run's events as they happen, a JSON line each, before its result.",
)


def yaml_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """What the user grants a YAML file: `--parts`, and with it `--trust`."""
    parts = click.option(
        "--parts",
        metavar="FILE.py[:name]",
        expose_value=False,
        callback=lambda context, _option, spec: context.meta.update({PARTS: spec}),
        help="The Python objects that a YAML file names: those of this file, or of a dict in it.",
    )
    trust = click.option(
        "--trust",
        is_flag=True,
        expose_value=False,
        callback=lambda context, _option, given: context.meta.update({TRUST: given}),
        help="Let a YAML file name servers, which get your keys, and any path for its journal.",
    )
    return parts(trust(command))


def set_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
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
    options: tuple[str, ...] = ()

    def command(self, name: str, *arguments: str) -> str:
        return shlex.join(["flockctl", name, self.spec, *arguments, *self.options])


def runs_a_flock(command: Callable[..., Any]) -> Callable[..., Any]:
    """Takes the flock's file and the options for running it, and gives the command a `target`."""

    @click.argument("spec", metavar=FLOCK_FILE)
    @yaml_options
    @click.option("--model", metavar="MODEL", help="Replaces the flock's model. An agent's own model stays.")
    @click.option(
        "--journal", metavar="PATH", help=f"By default the flock's own, else $FLOCK_JOURNAL, else {DEFAULT_JOURNAL}."
    )
    @click.option("--no-journal", is_flag=True, help="Record nothing.")
    @click.option("--cache", is_flag=True, help="Reuse the steps that have not changed.")
    @click.option("--temporal", metavar="HOST:PORT", help="Run on the workers of this Temporal server.")
    @click.option("--namespace", metavar="NAME", help="Temporal's. By default $TEMPORAL_NAMESPACE, else default.")
    @click.option("--queue", metavar="NAME", help="Temporal's task queue. By default the flock's name.")
    @click.option("--store", metavar="URL", help="Where Temporal's large values go. By default $FLOCK_STORE.")
    @click.option("-v", "--verbose", is_flag=True, help="Log to standard error.")
    @functools.wraps(command)
    def load(
        spec: str, model: str | None, journal: str | None, no_journal: bool, cache: bool, verbose: bool, **rest: Any
    ) -> Any:
        if journal and no_journal:
            raise click.UsageError("Give --journal or --no-journal, not both.")
        reserve_output()
        flock = load_flock(spec)
        flock.model, flock.cache = model or flock.model, cache or flock.cache
        flock.journal = (
            None if no_journal else journal or flock.journal or os.environ.get("FLOCK_JOURNAL") or DEFAULT_JOURNAL
        )
        if verbose:
            log.enable("flock")
        cluster = {name: given for name in ("temporal", "namespace", "queue", "store") if (given := rest.pop(name))}
        _choose_cluster(flock, **cluster)
        if model and flock.temporal and click.get_current_context().info_name != "worker":
            tell("Warning: on Temporal the workers' model answers. Give --model to `flockctl worker`.")
        given = {"parts": parts_spec(), "model": model, "journal": journal and journal_name(journal), **cluster}
        again = [word for name, value in given.items() if value for word in (f"--{name}", value)]
        flags = [flag for flag, is_set in {"--trust": is_trusted(), "--cache": cache}.items() if is_set]
        return command(Target(flock, spec, (*again, *flags)), **rest)

    return load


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
