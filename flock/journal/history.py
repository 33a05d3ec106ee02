"""Everything recorded about one run, read back."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from flock.engine.run.state import State
from flock.journal.codec import Decoder
from flock.journal.records import Body, read_effect, read_question, read_step
from flock.journal.rows import FAILED, find_run, parse
from flock.journal.storage import Database
from flock.messages import Usage
from flock.results import Question, Run, Step, position

_KINDS = {
    "step": {"agent", "in", "out", "to", "at", "s"},
    "model": {"name", "digest", "messages", "reply", "usage", "at", "s"},
    "correction": {"step", "agent"},
    "failure": {"kind", "message", "status"},
    "limits": set(),
    "inputs": set(),
    "messages": {"turns"},
    "question": {"agent", "question", "schema", "inputs"},
    "end": {"status", "s", "pending"},
    **dict.fromkeys(("tool", "answer", "mark"), frozenset({"name", "digest", "request", "result", "delta", "at", "s"})),
}


class Record(NamedTuple):
    kind: str
    address: str
    copied: bool
    body: Body


def read_records(database: Database, number: int, after: int = 0) -> tuple[list[Record], int]:
    """A run's records in their order, and the position of the last, from which to read on."""
    later = "SELECT rowid, kind, address, copied, body FROM records WHERE run = ? AND rowid > ? ORDER BY rowid"
    rows = database.query(later, number, after)
    records = [Record(kind, at, copied, parse(database, body, _KINDS.get(kind))) for _, kind, at, copied, body in rows]
    return records, rows[-1][0] if rows else after


class Records:
    """Records of one run, wherever they were kept."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records
        self.steps = {record.address: record.body for record in self.records if record.kind == "step"}
        self._inside: dict[str, list[Record]] = {}
        for record in self.records:
            if record.kind in ("step", "model", "tool", "answer") and (step := self._enclosing_step(record.address)):
                self._inside.setdefault(step, []).append(record)

    def _enclosing_step(self, address: str) -> str:
        while (address := address.rpartition("/")[0]) and address not in self.steps:
            pass
        return address

    @property
    def top_steps(self) -> list[tuple[str, Body]]:
        return [(address, body) for address, body in self.steps.items() if "/" not in address]

    @property
    def usage(self) -> Usage:
        return sum((Usage(*r.body["usage"]) for r in self.records if r.kind == "model" and not r.copied), Usage())

    def questions(self, ids: Sequence[str], decoder: Decoder) -> Sequence[Question]:
        asked = {record.address: record.body for record in self.records if record.kind == "question"}
        return [read_question(address, asked[address], decoder.lenient) for address in ids]

    def step(self, address: str, decoder: Decoder, before: State) -> Step:
        """A step with its effects and children. Its inputs are read from the variables `before` it."""
        body = self.steps[address]
        step, given = read_step(address, body, decoder), decoder.lenient.fields(body.get("given", {}))
        step.inputs = {
            name: given.get(name, before.get(name)) for name in body["in"] if name in given or name in before
        }
        effects, calls = [], dict[str, list[str]]()
        for kind, inner, _, inner_body in self._inside.get(address, ()):
            if kind == "step":
                calls.setdefault(inner.rpartition("/")[0], []).append(inner)
            else:
                effects.append(read_effect(kind, inner, inner_body, decoder.lenient))
        children = [child for call in calls.values() for child in self._scope(call, decoder.lenient, State({}, None))]
        step.effects, step.children = effects or (), sorted(children, key=position) or ()
        return step

    def _scope(self, addresses: Sequence[str], decoder: Decoder, variables: State) -> list[Step]:
        steps: list[Step] = []
        for address in addresses:
            lent = steps[-1].hand_off.add_values if steps else None
            steps.append(step := self.step(address, decoder, State(dict(lent or {}), variables)))
            variables.layer.update(step.outputs)
            with suppress(KeyError):  # A child may pop from a list of its caller's, which is not rebuilt here.
                variables.apply(step.delta)
        return steps


class History(Records):
    """All of a run's records in a journal."""

    def __init__(self, database: Database, run_id: str) -> None:
        self.row = row = find_run(database, run_id)
        self.input = parse(database, row.input)
        super().__init__(read_records(database, row.number)[0])
        self.endings = [record.body for record in self.records if record.kind == "end"]

    def pending(self, decoder: Decoder) -> Sequence[Question]:
        return self.questions(self.endings[-1]["pending"], decoder) if self.row.status == "paused" else ()

    def run(self, decoder: Decoder, input: Body | None = None) -> Run:
        """`input` is the run's, if it has been decoded already."""
        variables = State(dict(input or decoder.fields(self.input)), None)
        steps = self._scope([address for address, _ in self.top_steps], decoder, variables)
        status: Any = "failed" if self.row.status in FAILED else self.row.status
        return Run(self.row.id, status, steps, variables.snapshot(), self.usage, self.pending(decoder))
