"""The viewer's pages and their pieces, built from the notebooks' templates."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlencode

from jinja2 import ChoiceLoader, PackageLoader
from pydantic import BaseModel, Field

from flock.core import Flock
from flock.display.html.templates import environment
from flock.display.html.views import Room, picture
from flock.errors import InputError
from flock.journal.browser import Browser
from flock.journal.outline import Outline, StoredStep
from flock.results import Status
from flock.viewer.actions import Actions
from flock.viewer.comparison import differences, pairs
from flock.viewer.forms import answer_entries, fork_entries

PAGE_SIZE = 50
_ROOM = Room(head=100, tail=20, steps=None, characters=100_000, items=200)

assert environment.loader
_templates = environment.overlay(loader=ChoiceLoader([PackageLoader(__package__, "."), environment.loader]))


class Filters(BaseModel):
    q: str = Field("", max_length=1000, pattern=r"^[^\x00]*$")
    status: Status | None = None
    flock: str = ""
    batch: str = ""
    session: str = ""
    before: int | None = Field(None, ge=0, lt=2**63)


def link(**query: Any) -> str:
    return f"?{urlencode({name: value for name, value in query.items() if value}, doseq=True)}"


class Pages:
    def __init__(self, browser: Browser, actions: Actions) -> None:
        self._browser, self._actions = browser, actions

    def runs(self, filters: Filters) -> str:
        browser, exact = self._browser, filters.model_dump(include={"flock", "batch", "session"})
        found = browser.search(filters.q.strip(), filters.status, before=filters.before, limit=PAGE_SIZE + 1, **exact)
        return _render(
            "runs.html",
            found=found[:PAGE_SIZE],
            has_older=len(found) > PAGE_SIZE,
            filters=filters,
            kept=filters.model_dump(exclude={"before"}),
            statuses=browser.statuses(filters.q.strip(), **exact),
            flocks=browser.flocks(),
        )

    def run(self, run_id: str) -> str:
        outline = self._browser.outline(run_id)
        turns = self._browser.earlier_turns(outline)
        messages = [message for turn in turns for message in turn]
        about = self._about(outline, self._actions.flock_of(outline.row))
        return _render("run.html", **about, messages=messages, answer_entries=answer_entries)

    def steps(self, run_id: str, under: str, start: int, stop: int | None) -> str:
        outline = self._browser.outline(run_id)
        timeline = _ROOM.timeline(outline.run)
        rows = timeline.rows(_step_at(outline, under) if under else None, start, stop)
        return _render("steps.html", rows=rows, timeline=timeline)

    def step(self, run_id: str, address: str) -> str:
        outline = self._browser.outline(run_id)
        step = _step_at(outline, address)
        can_fork = "/" not in address and self._actions.flock_of(outline.row)
        entries = list(fork_entries(step.inputs)) if can_fork else None
        return _render("step.html", step=step, timeline=_ROOM.timeline(outline.run), entries=entries)

    def compare(self, *run_ids: str, start: int) -> str:
        left, right = (self._browser.outline(run_id) for run_id in run_ids)
        paired = list(pairs(left.run, right.run))
        shown = [(pair, differences(*pair)) for pair in paired[start : start + PAGE_SIZE]]
        sides = [self._about(left, None), self._about(right, None)]
        return _render("compare.html", sides=sides, shown=shown, start=start, total=len(paired), size=PAGE_SIZE)

    def _about(self, outline: Outline, flock: Flock | None) -> dict[str, Any]:
        run = outline.run
        return {
            "run": run,
            "outline": outline,
            "summary": self._browser.summary(run.id),
            "can_act": flock is not None,
            "picture": picture(flock, run),
            "timeline": _ROOM.timeline(run),
        }


def _step_at(outline: Outline, address: str) -> StoredStep:
    if address not in outline.steps:
        raise InputError(f"Run {outline.run.id} has no step {address!r}.")
    return outline.steps[address]


def _render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(values, room=_ROOM, link=link)
