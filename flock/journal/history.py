"""Everything recorded about one run, read back."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from flock.engine.run.state import State
from flock.errors import JournalError
from flock.journal.codec import Decoder
from flock.journal.database import Database
from flock.journal.records import Body, read_effect, read_question, read_step
from flock.messages import Usage
from flock.results import Question, Run, Step, position

ENDED = ("finished", "unsure", "exhausted")
_KINDS = {
    "step": {"agent", "in", "out", "to", "at", "s"},
    "model": {"name", "digest", "messages", "reply", "usage", "at", "s"},
    "correction": {"step", "agent"},
    "failure": {"kind", "message", "status"},
    "limits": set(),
    "question": {"agent", "question", "schema", "inputs"},
    "end": {"status", "s", "pending"},
    **dict.fromkeys(("tool", "answer", "mark"), frozenset({"name", "digest", "request", "result", "delta", "at", "s"})),
}


class RunRow(NamedTuple):
    number: int
    id: str
    flock: str
    start: str
    input: str
    status: Any
    owner: str | None
    created: float
    updated: float
    batch: str | None = None
    forked_from: str | None = None
    session: str | None = None
    last_turn: int | None = None
    """The session's latest turn when the run began."""


class Record(NamedTuple):
    kind: str
    address: str
    copied: bool
    body: Body


def find_run(database: Database, run_id: str) -> RunRow:
    for row in database.query("SELECT * FROM runs WHERE id = ?", run_id):
        return RunRow(*row)
    if database.path is None:
        raise JournalError(f"There is no paused run {run_id!r}. To resume or fork any run, use Flock(journal=path).")
    raise JournalError(f"The journal {database.path} has no run {run_id!r}.")


def find_idle_run(database: Database, run_id: str) -> RunRow:
    row = find_run(database, run_id)
    if database.owners.is_working(row.owner, run_id):
        raise JournalError(f"Run {run_id} is still running, in process {str(row.owner).partition('-')[0]}.")
    return row


def parse(database: Database, text: Any, keys: Any = frozenset()) -> Body:
    try:
        body = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        raise database.failure("a record is not JSON") from None
    if not isinstance(body, dict) or keys is None or not body.keys() >= keys:
        raise database.failure("a record is not one that Flock wrote")
    return body


class Trail:
    """Records of one run, wherever they were kept."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records
        self.steps = {record.address: record.body for record in self.records if record.kind == "step"}
        self._inside: dict[str, list[Record]] = {}
        for record in self.records:
            if record.kind in ("step", "model", "tool", "answer") and (owner := self._enclosing_step(record.address)):
                self._inside.setdefault(owner, []).append(record)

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

    @property
    def seconds(self) -> float:
        """Time spent running: what each ending noted, and after a crash, the steps since the last one."""
        total = unaccounted = 0.0
        for kind, address, copied, body in self.records:
            if kind == "end":
                total, unaccounted = total + body["s"], 0.0
            elif kind == "step" and "/" not in address and not copied:
                unaccounted += body["s"]
        return total + unaccounted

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


class History(Trail):
    """All of a run's records in a journal."""

    def __init__(self, database: Database, run_id: str) -> None:
        self.row = row = find_run(database, run_id)
        self.input = parse(database, row.input)
        stored = database.query(
            "SELECT kind, address, copied, body FROM records WHERE run = ? ORDER BY rowid", row.number
        )
        super().__init__([Record(*head, parse(database, body, _KINDS.get(head[0]))) for *head, body in stored])  # type: ignore[call-arg]
        self.endings = [record.body for record in self.records if record.kind == "end"]

    def pending(self, decoder: Decoder) -> Sequence[Question]:
        return self.questions(self.endings[-1]["pending"], decoder) if self.row.status == "paused" else ()

    def run(self, decoder: Decoder) -> Run:
        variables = State(decoder.fields(self.input), None)
        steps = self._scope([address for address, _ in self.top_steps], decoder, variables)
        return Run(self.row.id, self.row.status, steps, variables.snapshot(), self.usage, self.pending(decoder))
