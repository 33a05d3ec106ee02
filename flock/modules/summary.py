"""Keeps the gist of what no longer fits a model's context."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from flock.common.values import as_text, batches
from flock.errors import WiringError, shorten
from flock.extend import AskModel, Declaration, FlockContext, FlockModule, takes_class_settings
from flock.messages import Message, ModelChoice, Reply, Request, text_of

_TASK = (
    "You keep notes on a conversation whose older part is being dropped. Rewrite the notes so far to take in the new "
    "messages, in at most {words} words. Keep names, numbers, decisions, what tools have done, and what is still open."
)
_CHARACTERS_A_WORD = 10


class SummaryModule(FlockModule):
    """Has a model summarise the messages that fall out of a prompt, and puts the summary before those that stay.

    Each message is summarised once. The summary is kept with the session, so later turns pay nothing for it.
    """

    changes_replies = False

    @takes_class_settings
    def __init__(self, *, model: ModelChoice = None, max_words: int = 300) -> None:
        if max_words < 1:
            raise WiringError(f"max_words is at least 1, not {max_words}.")
        self.model = model
        """By default the agent's."""
        self.max_words = max_words

    async def around_model(self, request: Request, proceed: AskModel, context: FlockContext) -> Reply:
        if request.left_out is None:
            return await proceed(request)
        name = f"summary {context.idempotency_key}" if context.turns is None else "summary"
        end, summary = context.get_session_value(name, [[], ""])
        if list(request.left_out.end) > end:
            # At a byte or more a token, a part leaves room for the notes and the reply.
            for part in _parts(request.left_out.messages(end), context.model(self.model).context_tokens()):
                summary = await self._summarise(summary, part, context)
            context.set_session_value(name, [list(request.left_out.end), summary])
        notes = shorten(summary, min(self.max_words * _CHARACTERS_A_WORD, request.model.context_tokens() // 4))
        start = sum(message["role"] == "system" for message in request.messages[:1])
        exchange = [
            {"role": "user", "content": f"Notes on the earlier part of this conversation:\n{notes}"},
            {"role": "assistant", "content": "Noted."},
        ]
        return await proceed(
            replace(request, messages=[*request.messages[:start], *exchange, *request.messages[start:]])
        )

    def declare(self) -> Declaration:
        return Declaration(None, [self.model], looks_at={"(summary)"}, keeps={"(summary)"})

    async def _summarise(self, summary: str, part: str, context: FlockContext) -> str:
        task = _TASK.format(words=self.max_words)
        messages = [
            {"role": "system", "content": task},
            {"role": "user", "content": f"The notes so far:\n{summary or 'None.'}\n\nThe new messages:\n{part}"},
        ]
        reply = await context.complete(messages, model=self.model, keep_truncated=True, reusable=True, template=task)
        return shorten(reply.text.strip(), self.max_words * _CHARACTERS_A_WORD)


def _parts(messages: Sequence[Message], size: int) -> list[str]:
    lines = []
    for message in messages:
        calls = [as_text(call["function"]) for call in message.get("tool_calls") or ()]
        lines.append(" ".join([f"{message['role']}:", text_of(message), *calls]))
    return batches("\n".join(lines), size)
