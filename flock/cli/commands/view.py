from __future__ import annotations

import os
import sys
import threading
import webbrowser

import click

from flock.cli.loading import load_flock
from flock.cli.options import DEFAULT_JOURNAL, journal_name, yaml_options
from flock.cli.output import reserve_output, tell
from flock.cli.recorded import refusing
from flock.core import RunService
from flock.extend import importing


@click.command("view")
@click.argument("spec", metavar="[FILE.py[:name]]", required=False)
@yaml_options
@click.option(
    "--journal", metavar="PATH", help=f"By default the flock's own, else $FLOCK_JOURNAL, else {DEFAULT_JOURNAL}."
)
@click.option("--model", metavar="MODEL", help="Replaces the flock's model in the runs that you answer or fork.")
@click.option("--cache", is_flag=True, help="Reuse the steps that have not changed.")
@click.option("--host", default="127.0.0.1", help="By default 127.0.0.1. Any other machine needs $FLOCK_TOKEN.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, help="By default 8765; 0 takes any free one.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="A name by which browsers reach it.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def command(
    spec: str | None,
    journal: str | None,
    model: str | None,
    cache: bool,
    host: str,
    port: int,
    hosts: tuple[str, ...],
    no_browser: bool,
) -> None:
    """Browse the journal. With the flock's file, also answer, resume and fork its runs."""
    with importing("serve"):
        from flock.serve.listening import listen
        from flock.viewer.app import PUBLIC, create_app
    output, flock = reserve_output(), load_flock(spec) if spec else None
    path = journal or (flock and flock.journal) or os.environ.get("FLOCK_JOURNAL") or DEFAULT_JOURNAL
    token = os.environ.get("FLOCK_TOKEN", "").strip() or None

    def announce(url: str) -> None:
        output.text(url)
        tell(
            f"Showing {journal_name(path)}. Press Ctrl-C to stop.",
            *["Add #token=YOUR_TOKEN to the address."] * bool(token),
        )
        if not (no_browser or token) and sys.stderr.isatty():  # A browser's arguments are open to other users.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    with refusing():
        if flock:
            flock.journal, flock.model, flock.cache = path, model or flock.model, cache or flock.cache
            RunService(flock).store()  # So that the viewer can be started before the first run.
        app = create_app(path, flock)
    listen(app, host=host, port=port, token=token, hosts=hosts, public=PUBLIC, on_ready=announce)
