"""Beginning a session's next turn: one at a time, with the agent who had the floor."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from flock.core.launch import Launch
from flock.engine.declare.agent import AnyAgent
from flock.errors import InputError, WiringError
from flock.journal.sessions import SessionBusy
from flock.results import Result

_POLL_SECONDS = 0.02


async def take_turn(first: Launch, launch_at: Callable[[AnyAgent], Launch], session: str, run_id: str | None) -> Result:
    if not isinstance(session, str) or not session:
        raise InputError(f"A session is named by text, not {session!r}.")
    assert first.journal
    waiting, ticket = first.journal.waiting, object()
    (queue := waiting.setdefault(session, deque())).append(ticket)
    try:
        while True:
            with suppress(SessionBusy):
                if queue[0] is ticket:
                    last_turn, path = first.journal.latest_turn(session)
                    launch = _with_the_floor(first, launch_at, path)
                    return await replace(launch, journal=first.journal).begin(run_id, turn=(session, last_turn))
            await asyncio.sleep(_POLL_SECONDS)  # It may be another process's turn, so there is nothing to await.
    finally:
        queue.remove(ticket)
        if not queue:
            waiting.pop(session, None)


def _with_the_floor(first: Launch, launch_at: Callable[[AnyAgent], Launch], holders: list[str]) -> Launch:
    """The last holder of the floor who can work from a new message alone."""
    for name in reversed(holders):
        if (agent := first.definition.agents.get(name)) and first.input.keys() >= {*agent.required_inputs}:
            with suppress(WiringError):
                return launch_at(agent)
    return first
