"""Whether a stage's answer agrees with the reference's."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from flock.common.threads import invoke
from flock.common.values import as_text
from flock.extend import Signature, answer_format, parse_reply, user_content
from flock.messages import Reply, Request
from flock.models.cascade.shape import Answer, Shape

Same = str | Callable[[Any, Any], Any]
Judge = Callable[[Request], Awaitable[Reply | None]]


async def agree(own: Answer, reference: Answer, shape: Shape, same: Same | None, asked: str, judge: Judge) -> bool:
    """Closed fields must be equal, and free text the same by `same`. A judge that fails has found a difference."""
    unequal = sorted(name for name in {*own, *reference} if own.get(name) != reference.get(name))
    if not unequal:
        return True
    if same is None or not set(unequal) <= set(shape.free_text):
        return False
    if callable(same):
        return all([await invoke(same, own.get(name), reference.get(name)) for name in unequal])
    verdict = Signature.of("same: bool")
    rule = f"Judge whether two replies to one request are the same, by this rule: {same}\n\n{answer_format(verdict)}"
    shown = user_content(
        {"The request": asked, "The first reply": as_text(own), "The second reply": as_text(reference)}
    )
    reply = await judge(
        Request([{"role": "system", "content": rule}, {"role": "user", "content": shown}], verdict.schema)
    )
    try:
        return reply is not None and bool(parse_reply(reply.text, verdict)["same"])
    except ValueError:
        return False
