"""The pages of runs: the list, a batch, one run, and two side by side."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import HTTPException, Query
from pydantic import BaseModel, Field

from flock.display.html.views import picture
from flock.journal.read.outline import RunOutline
from flock.journal.reports.statistics import failures_by_cause, over_time
from flock.results import Status
from flock.tools.plan import PLAN
from flock.viewer.actions import limit_reached
from flock.viewer.comparison import differences, pairs
from flock.viewer.forms import Entry
from flock.viewer.rendering import ROOM, PageSet

PAGE_SIZE = 50
Index = Annotated[int, Query(ge=0)]
Many = Annotated[Sequence[str], Query()]


class Filters(BaseModel):
    q: str = Field("", max_length=1000, pattern=r"^[^\x00]*$")
    status: Status | None = None
    flock: str = ""
    batch: str = ""
    owner: str = ""
    """Whose batch."""
    session: str = ""
    days: int = Field(0, ge=0, le=100_000)
    before: int | None = Field(None, ge=0, lt=2**63)


def since(days: int) -> float:
    """When a period of so many days began. With none, it is all time."""
    return time.time() - 86400 * days if days else 0


class Pages(PageSet):
    def runs(self, filters: Annotated[Filters, Query()]) -> str:
        browser = self._browser
        exact = filters.model_dump(include={"flock", "batch", "session"}, exclude_defaults=True)
        exact["since"] = since(filters.days)
        owners = browser.batch_owners(filters.batch) if filters.batch else []
        if filters.batch:
            filters.owner = filters.owner or next(iter(owners), "")
            exact |= {"owner": filters.owner, "is_dropped": 0}
        found = browser.search(filters.q.strip(), filters.status, before=filters.before, limit=PAGE_SIZE + 1, **exact)
        return self._render(
            "runs.html",
            found=found[:PAGE_SIZE],
            has_older=len(found) > PAGE_SIZE,
            filters=filters,
            kept=filters.model_dump(exclude={"before"}) | {"days": filters.days or None},
            statuses=browser.statuses(filters.q.strip(), **exact),
            flocks=browser.flocks(),
            batch=filters.batch and self._batch(filters.batch, filters.owner),
            owners=owners,
        )

    def run(self, run: str, step: Many = (), more: Many = (), focus: str = "") -> str:
        outline = self._browser.outline(run)
        messages = [message for turn in self._browser.earlier_turns(outline.row) for message in turn]
        limits = []
        if reached := limit_reached(outline):
            limits = [
                Entry([reached.limit], "number", hint=f"it reached {reached.allowed:g}; give a higher one to go on")
            ]
        about = self._about(outline, step, more)
        about["timeline"].focused = focus
        about["plan"] = outline.last_written(PLAN)
        changed = self._browser.found(outline.row).changed if outline.row.forked_from else {}
        return self._render("run.html", **about, messages=messages, limits=limits, changed=changed)

    def compare(self, run: Many, start: Index = 0, left: Many = (), right: Many = (), more: Many = ()) -> str:
        """`left` and `right` are the steps that are open on each side."""
        if len(run) != 2:
            raise HTTPException(400, "Choose two runs to compare.")
        first, second = map(self._browser.outline, run)
        paired = list(pairs(first.run, second.run))
        shown = [(pair, differences(*pair, (first, second))) for pair in paired[start : start + PAGE_SIZE]]
        sides = [self._about(first, left, more), self._about(second, right, more)]
        return self._render("compare.html", sides=sides, shown=shown, start=start, total=len(paired), size=PAGE_SIZE)

    def _batch(self, batch: str, owner: str) -> dict[str, Any]:
        browser = self._browser
        standing: dict[str, Any] = {"batch": batch, "owner": owner, "is_dropped": 0}
        return {
            "statuses": browser.statuses(**standing),
            "size": browser.batch_size(batch, owner),
            "total": over_time(browser, **standing).total,
            "dropped": over_time(browser, batch=batch, owner=owner, is_dropped=1).total,
            "causes": failures_by_cause(browser, **standing),
            "waves": browser.batch_waves(batch, owner),
        }

    def _about(self, outline: RunOutline, opened: Sequence[str], more: Sequence[str]) -> dict[str, Any]:
        """A step that is `opened` opens those around it. Each of `more` is a step's address, a space and an index."""
        run = outline.run
        flock = self._actions.flock_of(outline.row)
        timeline = ROOM.timeline(run)
        for step in (outline.steps[address] for address in opened if address in outline.steps):
            timeline.opened |= {step.address, *step.address.ancestors()}
        for under, _, index in (place.rpartition(" ") for place in more):
            timeline.more.setdefault(under, []).extend([int(index[:18])] if index.isdecimal() else [])
        return {
            "run": run,
            "outline": outline,
            "summary": self._browser.summary(run.id),
            "can_act": flock is not None,
            "picture": picture(flock, run),
            "timeline": timeline,
        }
