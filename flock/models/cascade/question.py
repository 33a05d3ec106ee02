"""A request as `Learned` reads it, and as a person's correction finds it again."""

from __future__ import annotations

import re
from typing import Any

from flock.common.names import owner_key
from flock.extend import FlockContext
from flock.messages import Request, text_of
from flock.models.adapting.content import attachments_of
from flock.models.cascade.instructions import undated
from flock.models.cascade.log import RECORD, correction_of
from flock.models.cascade.shape import Answer, digest
from flock.models.cascade.task import Task

MAX_CHARACTERS = 2000
"""How much of a request's last message is learnt from and kept."""
_FIELD_LABEL = re.compile(r"\A\w+(?: \([^\n]*?\))?: ")


class Question:
    """The last user message of a request."""

    def __init__(self, task: Task, request: Request, context: FlockContext) -> None:
        self._task = task
        self._request = request
        self._context = context
        last = next((message for message in reversed(request.messages) if message.get("role") == "user"), {})
        whole = text_of(last)
        self.text = _FIELD_LABEL.sub("", whole[:MAX_CHARACTERS]).encode(errors="replace").decode()
        self.can_be_corrected = bool(task.embedder and self.text) and not attachments_of(last.get("content"))
        earlier = {text_of(message) for message in context.messages if message["role"] == "user"}
        follows_turns = any(text_of(message) in earlier for message in request.messages[:-1])
        self.is_whole = len(whole) <= MAX_CHARACTERS and not (request.left_out or follows_turns)
        """Whether `text` is all that the reference is told, besides its instructions."""

    def for_correcting(self) -> dict[str, Any]:
        """What a step records, so that it can be corrected later."""
        request = digest(undated(self._request.messages))
        return {"task": self._task.id, "request": request, "text": self.text, "is_whole": self.is_whole}

    async def correction(self) -> Answer | None:
        """What a person has said that this owner's very request should get."""
        if not self.can_be_corrected:
            return None
        request = self.for_correcting()["request"]
        return await correction_of(self._context.store, self._task.id, request, owner_key(self._context.owner))

    async def is_settled_by_cache(self) -> bool:
        """Whether the cache's reply stands. If so, it too can be corrected."""

        async def record() -> dict[str, Any]:
            return self.for_correcting()

        if await self.correction():
            return False
        if self.can_be_corrected:
            await self._context.recorded(RECORD, {"cached": self._task.name}, record)
        return True
