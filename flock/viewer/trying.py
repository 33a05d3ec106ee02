"""The pages that start runs: a form made from the flock's inputs, and a chat."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from flock.core.nested import inputs_of
from flock.core.runs.prepared import new_id
from flock.display.html.views import picture
from flock.journal.format.rows import RunRow
from flock.results import Question
from flock.viewer.actions import Actions
from flock.viewer.forms import entries, schema_of
from flock.viewer.rendering import PageSet

TURNS_SHOWN = 50


class Turn(NamedTuple):
    """How far a run of a chat has got."""

    agent: str
    steps: int
    outputs: Mapping[str, Any]
    pending: Sequence[Question]


class Trying(PageSet):
    def __init__(self, actions: Actions) -> None:
        super().__init__(actions)
        self._turn_at = lru_cache(4 * TURNS_SHOWN)(self._turn)

    def form(self, start: str | None = None) -> str:
        if not (about := self._about(start)):
            return self._render("try.html", flock=None)
        return self._render("try.html", **about, picture=picture(about["flock"], start=about["start"]))

    def chat(self, start: str | None = None, session: str = "") -> str:
        browser = self._browser
        flock = self._source.flock
        if not (flock and (about := self._about(start or browser.first_agent(flock.name, session)))):
            return self._render("try.html", flock=None)
        found = browser.search(limit=TURNS_SHOWN, flock=flock.name, session=session)[::-1] if session else []
        turns = [(one, self._turn_at(one.row, one.summary.status == "running" and new_id())) for one in found]
        latest = browser.outline(found[-1].row.id).run if found and self._actions.flock_of(found[-1].row) else None
        drawn = picture(flock, latest, about["start"])
        texts = [field for field in about["fields"] if field.kind == "text"]
        for field in sorted(texts, key=lambda field: (field.path != ["message"], not field.required))[:1]:
            field.is_message = True
        begun = {one.row.id for one in found}
        waiting = dict(self._actions.queued)
        about["queued"] = [(id, given) for id, (its, given) in waiting.items() if its == session and id not in begun]
        return self._render("chat.html", **about, turns=turns, session=session, picture=drawn)

    def _about(self, start: str | None) -> dict[str, Any]:
        flock = self._source.flock
        if not (flock and flock.agents):
            return {}
        service = flock.run_service
        start = start if start in flock.agents else None  # An edit may have renamed it.
        analysis = service.analyse(start)
        own = schema_of(service.start_agent(start).input_signature)
        schema = schema_of(inputs_of(analysis))
        declared = {name: own.get("properties", {}).get(name, field) for name, field in schema["properties"].items()}
        schema |= {"properties": declared, "$defs": schema.get("$defs", {}) | own.get("$defs", {})}
        fields = entries(schema)
        return {"flock": flock, "start": analysis.graph.start, "fields": fields, "report": self._findings(start)}

    def _turn(self, row: RunRow, _version: object) -> Turn:
        run = self._browser.outline(row.id).run
        return Turn(run.steps[-1].agent, len(run.steps), dict(run.steps[-1].outputs), run.pending)
