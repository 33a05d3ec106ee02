"""What the viewer's own runs are writing, which the journal has only once a reply is whole."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from flock.address import ROOT, Address
from flock.events import Discarded, Event, ModelReplied, Partial, StepStarted, TextDelta


@dataclass
class _Reply:
    address: Address
    text: str = ""
    outputs: dict[str, Any] = field(default_factory=dict)
    is_whole: bool = False


class Live:
    """It follows one reply of a run at a time, so those of a fan-out do not mix."""

    def __init__(self) -> None:
        self.version = 0
        self._replies: dict[str, _Reply] = {}

    def answer(self, run_id: str) -> str | dict[str, Any]:
        """The text or the outputs so far. The JSON of a typed reply is held back until it has a field."""
        reply = self._replies.get(run_id, _Reply(ROOT))
        return reply.outputs or ("" if reply.text.lstrip().startswith("{") else reply.text)

    def hear(self, event: Event) -> None:
        reply = self._replies.get(event.run_id)
        address = event.address
        if isinstance(event, TextDelta) and address.role == "agent" and (not reply or reply.is_whole):
            reply = self._replies[event.run_id] = _Reply(address)
        match event:
            case TextDelta() if reply and reply.address == address:
                reply.text += event.text
            case Partial() if reply and reply.address == address:
                reply.outputs = event.value
            case ModelReplied() if reply and address.is_within(reply.address):
                reply.is_whole = True
            case Discarded() if reply and reply.address.is_within(address):
                self.forget(event.run_id)
            case StepStarted() if address.is_top:
                self.forget(event.run_id)
        self.version += 1

    def forget(self, run_id: str) -> None:
        self._replies.pop(run_id, None)
        self.version += 1
