"""One run outside its journal, as a JSON document."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flock.errors import JournalError
from flock.journal.format.codec import Stored, dumps
from flock.journal.format.encoding import effects_among
from flock.journal.format.records import (
    CallRecord,
    DefaultsRecord,
    FailureRecord,
    Fields,
    ReceiptRecord,
    Record,
    SessionRecord,
)
from flock.journal.format.rows import FORMAT
from flock.journal.format.spelling import body_of, from_body
from flock.results import Status


@dataclass
class Recording:
    """What it takes to play a run back. Its effects have no addresses: each is found by its request.

    Its format is that of the release which began the run.
    """

    format: int
    start: str
    input: Fields
    status: Status
    steps: Sequence[tuple[str, Fields]]
    """Each one's agent and outputs."""
    records: Sequence[Record]
    conversation: Stored
    owner: str | None
    blobs: Mapping[str, bytes]
    arrivals: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By a step's address, the agents that it called, in the order in which they ended. A race goes by it."""


def write_recording(recording: Recording, blobs_in: Callable[[Iterable[str]], Mapping[str, bytes]]) -> dict[str, Any]:
    """`blobs_in` gives the large values that some texts refer to."""
    records = recording.records

    def with_addresses(kind: type[Record]) -> list[dict[str, Any]]:
        return [{"address": str(r.address), **body_of(r)} for r in records if isinstance(r, kind)]

    document = {
        "flock_recording": recording.format,
        "start": recording.start,
        "input": recording.input,
        "status": recording.status,
        "steps": [{"agent": agent, "outputs": outputs} for agent, outputs in recording.steps],
        "effects": [
            {"kind": r.kind, **body_of(r)}
            for r in effects_among(records)
            if r.kind != "mark" and not r.address.is_cut_off
        ],
        "receipts": with_addresses(ReceiptRecord),
        "calls": with_addresses(CallRecord),
        "session": [body_of(r) for r in records if isinstance(r, SessionRecord)],
        "failures": with_addresses(FailureRecord),
        "inputs": {str(r.address): r.values for r in records if isinstance(r, DefaultsRecord)},
        "conversation": recording.conversation,
        "owner": recording.owner,
        "arrivals": recording.arrivals,
    }
    blobs = {**blobs_in([dumps(document)]), **recording.blobs}
    return document | {"blobs": {digest: base64.b64encode(blobs[digest]).decode() for digest in sorted(blobs)}}


def read_recording(document: Any) -> Recording:
    if not isinstance(document, dict) or document.get("flock_recording") not in range(1, FORMAT + 1):
        raise JournalError("This is not a recording that `save_run` wrote, or a newer Flock wrote it.")
    return Recording(
        document["flock_recording"],
        document["start"],
        document["input"],
        document["status"],
        [(step["agent"], step["outputs"]) for step in document["steps"]],
        [
            *(from_body(body["kind"], dict(body)) for body in document["effects"]),
            *(from_body("call", body, body["address"]) for body in document.get("calls", ())),
            *(from_body("receipt", body, body["address"]) for body in document.get("receipts", ())),
            *(from_body("session", body) for body in document.get("session", ())),
            *(from_body("failure", dict(body), body["address"]) for body in document["failures"]),
            *(from_body("inputs", body, address) for address, body in document.get("inputs", {}).items()),
        ],
        document.get("conversation"),
        document.get("owner"),
        {digest: base64.b64decode(text) for digest, text in document["blobs"].items()},
        document.get("arrivals", {}),
    )
