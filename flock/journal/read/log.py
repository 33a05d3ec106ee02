"""The one reader of a run's records. Resuming, following, the viewer and reports are all views of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from flock.address import ROOT, Address
from flock.engine.llm.conversation import Conversation
from flock.journal.format.codec import Decoder
from flock.journal.format.encoding import read_question
from flock.journal.format.older import session_writes
from flock.journal.format.records import (
    AnswerRecord,
    ConversationRecord,
    CorrectionRecord,
    EndRecord,
    InputRecord,
    LimitsRecord,
    MessagesRecord,
    ModelRecord,
    OptionsRecord,
    QuestionRecord,
    ReceiptRecord,
    Record,
    SessionRecord,
    StepRecord,
    ToolRecord,
)
from flock.journal.format.rows import RunRow
from flock.journal.format.spelling import from_row
from flock.journal.read.steps import LoggedStep, Value, Values, values_of
from flock.journal.storage import Database
from flock.journal.storage.blobs import Blobs
from flock.journal.storage.records import read_input, read_rows
from flock.journal.storage.runs import find_run
from flock.limits import Limits
from flock.messages import Usage
from flock.results import Question, Run, Status


@dataclass
class Correction:
    """What people have said that a step should have done. A later word replaces an earlier one."""

    routes: list[str] = field(default_factory=list)
    given_outputs: list[Mapping[str, Any]] = field(default_factory=list)

    @property
    def route(self) -> str | None:
        return self.routes[-1] if self.routes else None

    @property
    def outputs(self) -> dict[str, Any]:
        return {name: value for given in self.given_outputs for name, value in given.items()}

    def add(self, record: CorrectionRecord) -> None:
        if record.withdraws:
            del (self.routes if record.withdraws == "route" else self.given_outputs)[-1:]
        self.routes += filter(None, [record.agent])
        self.given_outputs += filter(None, [record.outputs])


class RunLog:
    """A run as far as its records have been taken in. It reads each once, and decodes a value only when asked."""

    fetched: Blobs | None = None
    """If its decoder reads from these, they are fetched with the records, so that decoding waits for no store."""

    def __init__(self, row: RunRow, decoder: Decoder) -> None:
        self.row = row
        self.decoder = decoder
        self.records: list[Record] = []
        self.position = 0
        """How far its journal has been read."""
        self.steps: dict[str, LoggedStep] = {}
        """By address, with those of the agents that were called."""
        self.top: list[LoggedStep] = []
        """The run's own steps."""
        self.under: defaultdict[str, list[Record]] = defaultdict(list)
        """The records that lie under each address."""
        self.questions: dict[str, QuestionRecord] = {}
        self.corrections: defaultdict[str, Correction] = defaultdict(Correction)
        self.usage = Usage()
        self.limits: Limits | None = None
        """Those that the run was given besides its flock's."""
        self.also_returned: Sequence[str] = ()
        self.uses_cache: bool | None = None
        self.endings: list[EndRecord] = []
        self.waits_on: dict[str, None] = {}
        """The ids of the questions of its last pause."""
        self.answers: dict[str, AnswerRecord] = {}
        self.taken: set[str] = set()
        """The ids of the signals and messages that it has taken."""
        self.session_values: Values = {}
        self.conversation: Conversation | None = None
        """The earlier turns, if they are among its records and not a session's."""
        self.input_values: Values = {}
        self.scopes: defaultdict[str, Values] = defaultdict(dict)
        """The values of the run, and those of each call, as their steps have left them."""
        self.open_from = 0
        self._ended_seconds = self._later_seconds = 0.0

    @classmethod
    def read(cls, database: Database, run_id: str, decoder: Decoder | None = None) -> Self:
        """All that a journal has of a run. By default, instances of the flock's own classes become plain data."""
        log = cls(find_run(database, run_id), decoder or Decoder(database.blob, None))
        log.read_on(database, log.row)
        return log

    def read_on(self, database: Database, row: RunRow) -> None:
        """Take in what the journal has recorded since. `row` is the run's as it is now, so they include its ending."""
        rows, self.position = read_rows(database, row.number, self.position)
        self.row = row
        if self.fetched is not None:
            self.fetched.fetch([row.input, *(body for *_, body in rows)])
        first = [] if self.records else [read_input(database, row)]
        self.extend(first + [database.parsed(from_row, *stored) for stored in rows])

    def extend(self, records: Iterable[Record]) -> None:
        """Take in the run's next records."""
        for record in records:
            self._add(record)

    def _add(self, record: Record) -> None:
        self.records.append(record)
        for outer in record.address.ancestors():
            self.under[outer].append(record)
        match record:
            case StepRecord():
                self._add_step(record)
            case ModelRecord() if not record.is_copied:
                self.usage += record.usage
            case QuestionRecord():
                self.questions[record.address] = record
            case EndRecord():
                self.endings.append(record)
                self.waits_on = pending_after(record, self.waits_on)
                self._ended_seconds += record.seconds
                self._later_seconds = 0.0
            case AnswerRecord():
                self.answers[record.address] = record
            case ReceiptRecord():
                self.taken.add(record.key)
            case SessionRecord(is_write=True):
                self.session_values[record.name] = Value(record.name, record.value)
            case ToolRecord():
                self.session_values |= values_of(session_writes(record.delta))
            case InputRecord():
                self.input_values = values_of(record.values)
                self.scopes[ROOT].update(self.input_values)
            case LimitsRecord():
                self.limits = self.limits.updated(record.limits) if self.limits else record.limits
            case OptionsRecord():
                self.also_returned = record.names
                self.uses_cache = record.uses_cache
            case MessagesRecord():
                self.conversation = Conversation(**self.decoder.field("messages", record.turns))
            case ConversationRecord():
                self.conversation = Conversation(**record.values)
            case CorrectionRecord():
                self.corrections[record.step].add(record)

    def _add_step(self, record: StepRecord) -> None:
        scope = record.address.parent
        values = self.scopes[scope]
        given = values_of(record.given or {})
        step = self.steps[record.address] = LoggedStep(self, record)
        step.read = {name: value for name in record.reads if (value := given.get(name) or values.get(name))}
        values.update(step.written)
        self.session_values |= values_of(session_writes(record.delta))
        for how, name, stored in record.delta:
            step.changes.append(change := Value(name, stored, how, values.get(name)))
            if how == "delete":
                values.pop(name, None)
            else:
                values[name] = change
        if record.is_restart:
            self.taken -= _signals_to_return(self.under[record.address])
        if not scope:
            self.top.append(step)
            self.open_from = len(self.records)
            self.waits_on = {}
            self._later_seconds += 0 if record.is_copied else record.seconds

    @property
    def ending(self) -> EndRecord | None:
        """The latest."""
        return self.endings[-1] if self.endings else None

    @property
    def open(self) -> list[Record]:
        """The records of the step that is under way, and the endings since it began."""
        return self.records[self.open_from :]

    @property
    def upcoming(self) -> str:
        """The agent of the step that is under way, or would come next. Empty after the last."""
        return self.top[-1].record.hand_off.get("next_agent", "") if self.top else self.row.start

    @property
    def seconds(self) -> float:
        """Time spent running: what each ending noted, and after a crash, the steps since the last one."""
        return self._ended_seconds + self._later_seconds

    @property
    def input(self) -> dict[str, Any]:
        return self.decoded(self.input_values)

    def decoded(self, values: Values) -> dict[str, Any]:
        """For looking at: a class that has changed since is no error."""
        return {name: value.get(self.decoder.lenient) for name, value in values.items()}

    def step_around(self, address: Address) -> LoggedStep | None:
        """The innermost finished step that an address lies under."""
        return next((self.steps[outer] for outer in address.ancestors() if outer in self.steps), None)

    def question_at(self, id: str) -> Question:
        return read_question(self.questions[id], self.row.id, self.decoder.lenient)

    def read_questions(self, ids: Iterable[str]) -> list[Question]:
        return list(map(self.question_at, ids))

    @property
    def pending(self) -> Sequence[Question]:
        """The questions that it is paused on."""
        return self.read_questions(self.waits_on) if self.row.status == "paused" else ()

    def messages_in(self, records: Iterable[Record]) -> list[str]:
        """Those that were sent to the run, as these of its records have them."""
        return [
            self.decoder.field("text", r.text)
            for r in records
            if isinstance(r, ReceiptRecord) and r.is_message and r.text
        ]

    @property
    def unanswered(self) -> Sequence[Question]:
        """Those of its last pause that have no answer yet. They stay open while it works on another's."""
        return self.read_questions(id for id in self.waits_on if id not in self.answers)

    def load(self, status: Status | None = None) -> Run:
        """With all its values decoded, so that it no longer needs the journal."""
        steps = [step.load(self.decoder.lenient) for step in self.top]
        state = self.decoded(self.scopes[ROOT])
        return Run(self.row.id, status or self.row.status, steps, state, self.usage, self.pending)


def pending_after(ending: EndRecord, before: dict[str, None]) -> dict[str, None]:
    """The ids of the open questions. It changes `before`, so that an answer costs the same however many stay open."""
    if ending.status != "paused":
        return before
    if ending.settled is None:
        return dict.fromkeys(ending.pending)
    for id in ending.settled:
        before.pop(id, None)
    return before


def _signals_to_return(given_up: Sequence[Record]) -> set[str]:
    """Those that a step took, since their senders have gone. A call whose result a restart keeps, keeps its own."""
    kept = {record.address for record in given_up if type(record) is ToolRecord and record.acts and not record.is_error}
    receipts = (record for record in given_up if isinstance(record, ReceiptRecord))
    used = (receipt for receipt in receipts if not (receipt.is_message or receipt.text))
    return {receipt.key for receipt in used if kept.isdisjoint(receipt.address.ancestors())}
