"""A run's finished steps, rebuilt from its log. Workers and clients both read only the rows that are new to them."""

from __future__ import annotations

import json
from collections.abc import Sequence

from flock.engine.declare.definition import Definition
from flock.engine.llm.history import Conversation
from flock.journal.codec import Decoder
from flock.journal.declared import Classes
from flock.journal.exchange import Row, blobs_among, records_among
from flock.journal.history import Record, Records
from flock.journal.past import Past
from flock.results import Step
from flock.temporal.store import size_of


def records_of(rows: Sequence[Row]) -> Records:
    return Records([Record(kind, at, copied, json.loads(text)) for kind, at, copied, text in records_among(rows)])


class LoggedPast(Past):
    def __init__(self, definition: Definition, classes: Classes) -> None:
        self.classes = classes
        self.blobs: dict[str, bytes] = {}
        super().__init__(definition, Decoder(self.blobs.__getitem__, classes), {})
        self.conversation: Conversation | None = None
        self.rows = self.size = 0

    def read(self, rows: Sequence[Row]) -> list[Step]:
        """Take in the log's next rows, and give the steps that they finish."""
        self.blobs.update(blobs_among(rows))
        self.rows, self.size = self.rows + len(rows), self.size + size_of(list(rows))
        for kind, _, _, text in rows:
            if kind == "input":
                self.scope.input = self.decoder.fields(json.loads(text))
                self.scope.variables.layer.update(self.scope.input)
            elif kind == "conversation":
                self.conversation = Conversation(**json.loads(text))
            elif kind == "turns":  # As release 0.1 sent it.
                self.conversation = Conversation(json.loads(text))
        return self.extend(records_of(rows).records)
