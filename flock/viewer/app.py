"""The viewer's routes. One public page holds no data; its script fetches the rest as HTML, with the token."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from flock.core import Flock
from flock.display.html.templates import styles
from flock.display.text import harmless
from flock.errors import FlockError
from flock.journal.browser import Browser
from flock.viewer.actions import Actions
from flock.viewer.forms import Typed
from flock.viewer.pages import Filters, Pages

PUBLIC = ("/", "/viewer.css", "/viewer.js", "/icon.svg")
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

Index = Annotated[int, Query(ge=0)]
Text = Annotated[str, Body(embed=True)]


def create_app(journal: str | os.PathLike[str], flock: Flock | None = None) -> FastAPI:
    """With the `flock` that writes to this journal, its runs can also be answered, resumed and forked."""
    browser = Browser(journal)
    actions = Actions(browser, flock)
    pages = Pages(browser, actions)
    app = FastAPI(openapi_url=None, default_response_class=HTMLResponse)

    @app.middleware("http")
    async def protect(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(FlockError)
    def explain(_: Request, error: FlockError) -> Response:
        return JSONResponse({"detail": harmless(str(error))}, 400)

    @app.get("/")
    def shell() -> str:
        return _read("shell.html")

    @app.get("/viewer.js")
    def script() -> Response:
        return Response(_read("viewer.js"), media_type="text/javascript")

    @app.get("/viewer.css")
    def style() -> Response:
        return Response(str(styles("parts.css", "page.css")) + _read("viewer.css"), media_type="text/css")

    @app.get("/icon.svg")
    def icon() -> Response:
        return Response(_ICON, media_type="image/svg+xml")

    @app.get("/version")
    def version(run: Annotated[list[str] | None, Query(max_length=2)] = None) -> str:
        return browser.version(*run or ())

    @app.get("/runs")
    def runs(filters: Annotated[Filters, Query()]) -> str:
        return pages.runs(filters)

    @app.get("/run")
    def run(run: str) -> str:
        return pages.run(run)

    @app.get("/steps")
    def steps(run: str, under: str = "", start: Index = 0, stop: Index | None = None) -> str:
        return pages.steps(run, under, start, stop)

    @app.get("/step")
    def step(run: str, step: str) -> str:
        return pages.step(run, step)

    @app.get("/compare")
    def compare(run: Annotated[list[str], Query()], start: Index = 0) -> str:
        if len(run) != 2:
            raise HTTPException(400, "Choose two runs to compare.")
        return pages.compare(*run, start=start)

    @app.post("/answer")
    async def answer(run: Text, question: Text, values: dict[str, Typed]) -> Response:
        return JSONResponse({"run": await actions.answer(run, question, values)})

    @app.post("/resume")
    async def resume(run: Text) -> Response:
        return JSONResponse({"run": await actions.resume(run)})

    @app.post("/fork")
    async def fork(run: Text, step: Annotated[int, Body()], values: dict[str, Typed]) -> Response:
        return JSONResponse({"run": await actions.fork(run, step, values)})

    return app


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
