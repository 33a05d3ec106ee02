"""Secret paths, each of which lets its holder send one run's signals of one name. A store has only their digests."""

from __future__ import annotations

import secrets
from urllib.parse import quote

from flock.engine.run.identity import key_of
from flock.engine.run.scope import Store

PATH = "/webhooks/"


def space_of(run_id: str) -> str:
    return f"flock.webhooks {run_id}"


async def new_webhook(store: Store, run_id: str, name: str) -> str:
    token = secrets.token_urlsafe(24)
    await store.put(space_of(run_id), key_of(token), name)
    return f"{PATH}{token}/{quote(run_id, safe='')}"


async def signal_of(store: Store, run_id: str, token: str) -> str | None:
    """The name that the token is for, if it is one of that run's."""
    return await store.get(space_of(run_id), key_of(token))  # type: ignore[no-any-return]
