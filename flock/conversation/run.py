"""What belongs to one run of a flow, so that the flow itself can serve many at once."""

from __future__ import annotations

import hashlib
import itertools
import uuid
from collections.abc import Container, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from flock.messages import ModelChoice

if TYPE_CHECKING:
    from flock.conversation.messages import MessageHistory

State = dict[str, dict[str, Any]]
"""Each key's `value`, and the `message_id` of the update that set it."""


@dataclass(repr=False)
class FlowRun:
    flow: str
    key: str
    """The step's idempotency key. Ids derive from it, so a resumed run makes the same ones."""
    history: MessageHistory
    model: ModelChoice
    """The flow's own model, for its agents that have none."""
    state: State = field(default_factory=dict)
    ids: Iterator[int] = field(default_factory=itertools.count)


current_run: ContextVar[FlowRun] = ContextVar("flow_run")


def create_unique_id(existing_ids: Container[str] | None = None) -> str:
    """A UUID that is not among `existing_ids`. Inside a flow it is the same again when the run resumes."""
    run = current_run.get(None)
    while True:
        seed = f"{run.key}:{next(run.ids)}".encode() if run else uuid.uuid4().bytes
        made = str(uuid.UUID(bytes=hashlib.sha256(seed).digest()[:16], version=4))
        if made not in (existing_ids or ()):
            return made
