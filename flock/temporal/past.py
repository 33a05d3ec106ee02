"""A run's finished steps, rebuilt from its log. Workers and clients both read only the rows that are new to them."""

from __future__ import annotations

import json
from collections.abc import Sequence

from flock.engine.run.scope import Scope
from flock.engine.run.state import State
from flock.journal.codec import Decoder
from flock.journal.declared import Classes
from flock.journal.exchange import Row, blobs_among, records_among
from flock.journal.history import Record, Trail
from flock.journal.records import read_reuse
from flock.results import Reuse, Step
from flock.temporal.store import size_of


def trail_of(rows: Sequence[Row]) -> Trail:
    return Trail(
        [Record(kind, address, copied, json.loads(text)) for kind, address, copied, text in records_among(rows)]
    )


class FinishedSteps:
    def __init__(self, scope: Scope, classes: Classes) -> None:
        self.scope, self.classes = scope, classes
        self.blobs: dict[str, bytes] = {}
        self.decoder = Decoder(self.blobs.__getitem__, classes)
        self.reused: list[Reuse] = []
        self.rows = self.size = 0

    def extend(self, rows: Sequence[Row]) -> list[Step]:
        """Commit the steps among the log's next rows."""
        scope, trail = self.scope, trail_of(rows)
        self.blobs.update(blobs_among(rows))
        self.rows, self.size = self.rows + len(rows), self.size + size_of(list(rows))
        for kind, _, _, text in rows:
            if kind == "input":
                scope.input = self.decoder.fields(json.loads(text))
                scope.variables.layer.update(scope.input)
            elif kind == "turns":
                scope.run.turns = json.loads(text)
        self.reused += [entry for body in trail.steps.values() for entry in read_reuse(body)]
        known = len(scope.steps)
        for address, _ in trail.top_steps:
            lent = scope.steps[-1].hand_off.add_values if scope.steps else None
            scope.commit(trail.step(address, self.decoder, State(dict(lent or {}), scope.variables)))
        return scope.steps[known:]
