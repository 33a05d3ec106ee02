"""The routes for a page that shows conversations, and for the staff's inbox."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from flock.common.names import owner_of, storable
from flock.common.threads import in_thread
from flock.common.values import as_json as as_data
from flock.serve.json_text import KEEP_ALIVE, data_line
from flock.serve.openapi import refusals
from flock.serve.routes import as_json, event_stream
from flock.serve.runs import Caller, Dependency, Runs

Limit = Annotated[int, Query(ge=1, le=1000, description="The most to give.")]
_RUNS_WATCHED = 100
_MESSAGES_SHOWN = 20


def session_routes(runs: Runs, caller: Dependency) -> APIRouter:
    router = APIRouter(responses=refusals())
    Who = Annotated[Caller, Depends(caller)]

    @router.get("/sessions")
    async def list_sessions(who: Who, limit: Limit = 100) -> Response:
        """The caller's conversations, the one that was used last first."""
        store = runs.store
        found = await store.database.read(partial(store.latest_sessions, limit, flock=runs.name, owner=who.owner or ""))
        return as_json([{"name": session.name, "updated": session.updated} for session in found])

    @router.get("/sessions/{name}")
    async def read_session(name: str, who: Who, limit: Limit = 100) -> Response:
        """A conversation's latest runs, in the order in which they last changed."""
        rows = sorted(await runs.rows(who, limit, session=storable(name)), key=lambda row: row.updated)
        return as_json({"name": name, "runs": [(await runs.shown(row)).sent() for row in rows]})

    @router.get("/sessions/{name}/events", response_class=Response, include_in_schema=False)
    async def follow_session(name: str, who: Who) -> Response:
        """The same runs as events, and then each run whenever its status changes."""
        return event_stream(_changes(runs, who, storable(name)))

    return router


async def _changes(runs: Runs, who: Caller, name: str) -> AsyncIterator[str]:
    told: dict[str, object] = {}
    async with aclosing(runs.followers.changes((who.owner or "", name))) as changes:
        async for has_news in changes:
            rows = await runs.rows(who, _RUNS_WATCHED, session=name) if has_news else ()
            for row in sorted(rows, key=lambda row: row.updated):
                if told.get(row.id) != (row.status, row.epoch):
                    told[row.id] = row.status, row.epoch
                    yield "event: run\n" + data_line((await runs.shown(row)).sent())
            yield KEEP_ALIVE


def inbox_routes(runs: Runs, caller: Dependency) -> APIRouter:
    router = APIRouter(responses=refusals())

    def inbox(who: Caller, limit: int) -> list[dict[str, Any]]:
        store = runs.store
        journal = runs.service.journal()
        listed = []
        for question in runs.service.questions(owner_of(who.owner), "staff")[:limit]:
            if row := store.row(question.run_id):
                owner = owner_of(row.owner)
                said = journal.messages(row.session, owner=owner)[-_MESSAGES_SHOWN:] if row.session else []
                log = runs.service.log(row)
                log.read_on(store.database, row)
                about = {"owner": owner, "session": row.session, "input": log.input, "messages": said}
                listed.append(as_data(question, is_public=True) | about)
        return listed

    @router.get("/questions")
    async def list_questions(who: Annotated[Caller, Depends(caller)], limit: Limit = 100) -> Response:
        """The staff's open questions, oldest first, each with its run's input and its session's last messages."""
        return as_json(await in_thread(inbox, who, limit))

    return router
