"""Served runs on Temporal. The server follows them into its journal, and they go on while it is down."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flock.serve.journaled import JournalBackend
from flock.temporal import Temporal
from flock.temporal.following import only_following


class TemporalBackend(JournalBackend):
    async def begin(self, run_id: str, input: dict[str, Any], session: str | None, deps: Any) -> None:
        with only_following():
            await super().begin(run_id, input, session, deps)

    async def resume(self, run_id: str, answers: Mapping[str, Any] | None, deps: Any) -> None:
        with only_following():
            await super().resume(run_id, answers, deps)

    async def stop(self, run_id: str, error: str | None = None) -> None:
        await super().stop(run_id, error)
        assert self._flock.temporal
        if await self.status(run_id) == "cancelled" and (run := await Temporal.of(self._flock.temporal).find(run_id)):
            await run.cancel()
