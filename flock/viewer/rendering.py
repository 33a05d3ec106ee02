"""The viewer's templates, which build on those of notebooks."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from jinja2 import ChoiceLoader, PackageLoader

from flock.common.names import owner_name
from flock.common.values import without_empty
from flock.core.nested import inputs_of
from flock.display.html.templates import environment
from flock.display.html.views import Room
from flock.display.html.words import money
from flock.errors import FlockError
from flock.extend import CheckReport
from flock.journal.reports.statistics import Tally
from flock.messages import Usage
from flock.viewer.actions import Actions
from flock.viewer.forms import Entry, answer_entries, entries, round_entry, schema_of

ROOM = Room(head=100, tail=20, steps=None, characters=100_000, items=200)


def link(**query: Any) -> str:
    return f"?{urlencode(without_empty(query), doseq=True)}"


class PageSet:
    """Some of the viewer's pages. Each public method is a route, and its parameters are those of the query."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._browser = actions.browser
        self._source = actions.source

    def _render(self, template: str, **values: Any) -> str:
        try:
            problems: Sequence[Any] = self._findings().problems
        except FlockError as error:
            problems = [str(error)]
        page = _templates.get_template(template)
        return page.render(values, viewer=self._actions, source=self._source, problems=problems)

    def _findings(self, start: str | None = None) -> CheckReport:
        """Those of the check, for a run that is given all that the flock reads from outside."""
        flock = self._source.flock
        if not (flock and flock.agents):
            return CheckReport()
        service = flock.run_service
        return service.analyse(start, inputs_of(service.analyse(start)).fields).report


assert environment.loader
_templates = environment.overlay(loader=ChoiceLoader([PackageLoader(__package__, "."), environment.loader]))
_templates.globals = {**environment.globals, "room": ROOM, "link": link, "entries": entries, "schema_of": schema_of}
_templates.globals |= {"entry": Entry, "answer_entries": answer_entries, "round_entry": round_entry}
_templates.filters = environment.filters | {
    "dollars": lambda cost: money(Usage(cost=cost)),
    "moment": lambda seconds: datetime.fromtimestamp(seconds).strftime("%b %d, %H:%M:%S"),
    "latency": Tally.latency,
    "typed": lambda values: {name: {"text": json.dumps(value), "is_json": True} for name, value in values.items()},
    "owner": owner_name,
    "filled": lambda values: {name: value for name, value in values.items() if value not in (None, "")},
    "percent": "{:.1%}".format,
}
