"""The viewer's routes. One public page holds no data; its script fetches the rest as HTML, with the token."""

from __future__ import annotations

import json
import os
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from flock.core import Flock
from flock.display.html.templates import styles
from flock.display.text import harmless
from flock.errors import FlockError
from flock.journal.reports.listings import Browser
from flock.journal.reports.reviews import Label, Reviews
from flock.media import MAX_BYTES
from flock.tables import json_line
from flock.viewer.actions import ACTIONS, Actions, AnsweredAlready
from flock.viewer.pages import Pages
from flock.viewer.reports import Reports
from flock.viewer.source import Source
from flock.viewer.trying import Trying

PUBLIC = ("/", "/viewer.css", "/viewer.js", "/patch.js", "/place.js", "/notice.js", "/icon.svg")
MAX_BODY = MAX_BYTES * 3 // 2
"""Room for the largest file that a model may be given, as base 64."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#4f7cff" stroke-width="2.4" '
    'stroke-linecap="round" stroke-linejoin="round"><path d="M2 11l4 3 4-3M13 5l4 3 4-3M12 17l4 3 4-3"/></svg>'
)


def create_app(
    journal: str | os.PathLike[str], flock: Flock | Source | None = None, evaluations: Path | None = None
) -> FastAPI:
    """With the `flock` that writes to this journal, its runs can also be started, answered, resumed and forked."""
    browser = Browser(journal)
    source = flock if isinstance(flock, Source) else Source(flock)
    actions = Actions(browser, source)
    app = FastAPI(openapi_url=None, default_response_class=HTMLResponse)

    @app.middleware("http")
    async def protect(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(FlockError)
    def explain(_: Request, error: FlockError) -> Response:
        return JSONResponse({"detail": harmless(str(error))}, 409 if isinstance(error, AnsweredAlready) else 400)

    @app.get("/")
    def shell() -> str:
        return _read("shell.html")

    @app.get("/viewer.js")
    @app.get("/patch.js")
    @app.get("/place.js")
    @app.get("/notice.js")
    def script(request: Request) -> Response:
        return Response(_read(request.url.path.rpartition("/")[2]), media_type="text/javascript")

    @app.get("/viewer.css")
    def style() -> Response:
        return Response(str(styles("parts.css", "page.css")) + _read("viewer.css"), media_type="text/css")

    @app.get("/icon.svg")
    def icon() -> Response:
        return Response(_ICON, media_type="image/svg+xml")

    @app.get("/version")
    def version(run: Annotated[list[str] | None, Query(max_length=2)] = None) -> str:
        source.refresh()
        return f"{browser.version(*run or ())} {source.reloads} {actions.live.version}"

    pages = Pages(actions)
    trying = Trying(actions)
    reports = Reports(actions, evaluations)
    app.get("/runs")(pages.runs)
    app.get("/run")(pages.run)
    app.get("/compare")(pages.compare)
    app.get("/try")(trying.form)
    app.get("/chat")(trying.chat)
    for name in ("inbox", "review", "overview", "cascades", "evaluations"):
        app.get(f"/{name}")(getattr(reports, name))
    for name in ACTIONS:
        app.post(f"/{name}", response_class=JSONResponse)(getattr(actions, name))

    @app.get("/corrections")
    def corrections(flock: str, start: str, agent: str, output: str = "", column: str = "") -> Response:
        label = Label(start, agent, output, column or (f"{agent}.{output}" if output else "route"))
        lines = (f"{json_line(row)}\n" for row in Reviews(browser, flock).exports.get(label, ()))
        return Response("".join(lines).encode(errors="backslashreplace"), media_type="application/jsonl")

    @app.get("/recording")
    def recording(run: str) -> Response:
        return Response(json.dumps(browser.export(run), indent=1) + "\n", media_type="application/json")

    return app


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
