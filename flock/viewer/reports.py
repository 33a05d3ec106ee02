"""The pages about many runs: the queue of steps to review, a flock's overview, cascades and evaluations."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import Query
from markupsafe import Markup

from flock.errors import InputError
from flock.evaluation import Report
from flock.evaluation.views import rows_that_got_worse
from flock.journal.reports.reviews import Reviews
from flock.journal.reports.statistics import by_agent, over_time
from flock.viewer.actions import Actions
from flock.viewer.evaluations import read_saved, saved_in
from flock.viewer.pages import Index, since
from flock.viewer.rendering import PageSet

QUEUE_SHOWN = 10
_CASES_SHOWN = 50
_MESSAGES_SHOWN = 20


class Reports(PageSet):
    def __init__(self, actions: Actions, evaluations: Path | None) -> None:
        super().__init__(actions)
        self._folder = evaluations
        self._questions_at = lru_cache(4)(lambda flock, *_version: self._browser.questions(flock))
        self._savings_at = lru_cache(1)(lambda _version: self._browser.savings())

    def inbox(self, flock: str = "", start: Index = 0) -> str:
        about = self._about(flock)
        browser = self._browser
        questions = self._questions_at(about["flock"], browser.version(), time.time() // 10)
        shown = []
        for asked in questions[start : start + QUEUE_SHOWN]:
            found = browser.found(browser.outline(asked.run_id).row)
            session = found.row.session
            messages = browser.messages(session, owner=found.summary.owner)[-_MESSAGES_SHOWN:] if session else []
            shown.append((asked, found, messages))
        about |= {"total": len(questions), "answered": browser.latest_answers(about["flock"], QUEUE_SHOWN)}
        return self._render("inbox.html", **about, shown=shown, start=start)

    def review(self, flock: str = "", start: Index = 0) -> str:
        about = self._about(flock)
        reviews = Reviews(self._browser, about["flock"])
        queue = reviews.queue()
        shown = [(doubt, self._browser.outline(doubt.run_id)) for doubt in queue[start : start + QUEUE_SHOWN]]
        return self._render("review.html", **about, reviews=reviews, queue=queue, shown=shown, start=start)

    def overview(self, flock: str = "", days: Annotated[int, Query(ge=0, le=100_000)] = 0) -> str:
        about = self._about(flock)
        times = over_time(self._browser, since(days), flock=about["flock"] or None)
        steps = by_agent(self._browser, since(days), flock=about["flock"] or None)
        return self._render("overview.html", **about, days=days, times=times, steps=steps)

    def cascades(self) -> str:
        tasks = [(task, _figure(task.svg())) for task in self._savings_at(self._browser.version())]
        return self._render("cascades.html", tasks=tasks)

    def evaluations(self, report: Annotated[Sequence[str], Query(max_length=2)] = ()) -> str:
        saved = [read_saved(self._folder, name) for name in report]
        if not saved:
            return self._render("evaluations.html", names=report, files=saved_in(self._folder))
        shown, *later = saved
        if later:
            if not (isinstance(shown, Report) and isinstance(later[0], Report)):
                raise InputError("One of these files is a comparison already. Open it alone.")
            shown = later[0].against(shown)
        tables = shown.tables()
        cases = shown.worst(_CASES_SHOWN) if isinstance(shown, Report) else rows_that_got_worse(shown)
        return self._render(
            "evaluations.html",
            names=report,
            files={},
            tables=tables[:-1],
            title=tables[-1].title,
            cases=cases[:_CASES_SHOWN],
            plot=_figure(shown.plot()),
        )

    def _about(self, flock: str) -> dict[str, Any]:
        """By default the flock of the file, or else that of the latest run."""
        if not flock and (own := self._source.flock):
            flock = own.name
        flock = flock or next((found.row.flock for found in self._browser.search(limit=1)), "")
        return {"flock": flock, "flocks": sorted({*self._browser.flocks(), flock})}


def _figure(svg: str) -> Markup:
    """A figure that has escaped its own text. The page's policy allows no style attribute."""
    return Markup(re.sub(r'^(<svg[^>]*?) style="[^"]*"', r"\1", svg))
