"""Signing in to Google Drive, and the file that keeps the token."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import click

from flock.common.files import file_errors, read_file
from flock.documents.extra import library
from flock.documents.sources.atomic import write_atomically
from flock.errors import FlockError, InputError

SCOPE = "https://www.googleapis.com/auth/drive.readonly"
SIGN_IN = "flockctl auth sign-in google-drive CLIENT.json"
_KEPT = ("refresh_token", "token_uri", "client_id", "client_secret")
_WAIT_SECONDS = 300


def token_path() -> Path:
    return Path(os.environ.get("FLOCK_CONFIG") or click.get_app_dir("flock")) / "google-drive.json"


def sign_in(client_file: Path, paste: Callable[[str], str] | None = None) -> None:
    """Through a browser on this machine, or with `paste`, which shows a link and gives the address it led to."""
    try:
        client = json.loads(read_file(client_file))
        flow = library("google_auth_oauthlib.flow").InstalledAppFlow.from_client_config(
            {"installed": client["installed"]}, [SCOPE], autogenerate_code_verifier=True
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{client_file} is not the JSON of a Google OAuth client of type Desktop app.") from None
    try:
        if paste:
            _by_pasting(flow, paste)
        else:
            flow.run_local_server("127.0.0.1", port=0, timeout_seconds=_WAIT_SECONDS, prompt="consent")
    except (FlockError, click.Abort):
        raise
    except Exception as error:  # OAuthLib's own, those of its HTTP client, and a timeout.
        raise FlockError(f"The sign-in failed: {error}") from None
    kept = {name: getattr(flow.credentials, name) for name in _KEPT}
    if not kept["refresh_token"]:
        raise FlockError("The sign-in failed: Google gave no lasting token.")
    with file_errors(f"{token_path()} cannot be written", FlockError):
        token_path().parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(token_path(), json.dumps(kept).encode(), 0o600)


def sign_out() -> str | None:
    """Revoke the token and delete it. If Google could not be told, says why."""
    try:
        kept = _kept()
        address = kept["token_uri"].rpartition("/")[0] + "/revoke"
        library("requests").post(address, {"token": kept["refresh_token"]}, timeout=30).raise_for_status()
    except (InputError, OSError) as error:
        return str(error)
    finally:
        token_path().unlink(missing_ok=True)
    return None


def credentials() -> Any:
    return library("google.oauth2.credentials").Credentials(None, scopes=[SCOPE], **_kept())


def _kept() -> dict[str, str]:
    try:
        stored = json.loads(token_path().read_bytes())
        return {name: stored[name] for name in _KEPT}
    except FileNotFoundError:
        raise InputError(f"You are not signed in to Google Drive. Run: {SIGN_IN}") from None
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{token_path()} is damaged or cannot be read. Run: {SIGN_IN}") from None


def _by_pasting(flow: Any, paste: Callable[[str], str]) -> None:
    flow.redirect_uri = f"http://127.0.0.1:{49152 + secrets.randbelow(16000)}/"
    link, state = flow.authorization_url(prompt="consent")
    query = parse_qs(urlsplit(paste(link).strip(" \t'\"<>")).query)
    if "error" in query:
        raise InputError(f"Google refused the sign-in: {query['error'][0]}.")
    if "code" not in query or query.get("state") != [state]:
        raise InputError("That is not the address that this link led to. Start again, and paste all of it.")
    flow.fetch_token(code=query["code"][0], timeout=30)
