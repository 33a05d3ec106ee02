from __future__ import annotations

import webbrowser
from pathlib import Path

import click

from flock.cli.output import reserve_output, tell

service_argument = click.argument("service", type=click.Choice(["google-drive"]), expose_value=False)


@click.group("auth")
def command() -> None:
    """Sign in to a service that folder flows read from, or out of it."""


@command.command("sign-in")
@service_argument
@click.argument("client", metavar="CLIENT.json", type=Path)
@click.option("--no-browser", is_flag=True, help="Open the link elsewhere, and paste back the address it leads to.")
def sign_in_command(client: Path, no_browser: bool) -> None:
    """Allow read-only access, through your own OAuth client of type Desktop app."""
    from flock.documents.sources.sign_in import sign_in, token_path

    reserve_output()
    sign_in(client, _paste if no_browser or not _has_browser() else None)
    tell(f"Signed in. The token is in {token_path()}.")


@command.command("sign-out")
@service_argument
def sign_out_command() -> None:
    """Revoke the token and delete it."""
    from flock.documents.sources.sign_in import sign_out, token_path

    if not token_path().exists():
        tell("You were not signed in.")
    elif problem := sign_out():
        tell(f"The token is deleted, but was not revoked ({problem}). Revoke it in your Google account's connections.")
    else:
        tell("Signed out.")


def _has_browser() -> bool:
    try:
        return bool(webbrowser.get())
    except webbrowser.Error:
        return False


def _paste(link: str) -> str:
    tell("Open this link in any browser, and allow access:", link, "It ends on a page that fails to load.")
    return str(click.prompt("Paste that page's address", err=True))
