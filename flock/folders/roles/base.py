"""What the roles share: how they ask the model, and how they account for it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from flock.engine.agent import AnyAgent, FlockAgent
from flock.engine.chat import Message, Reply
from flock.engine.completion import complete
from flock.engine.context import FlockContext
from flock.engine.errors import shorten
from flock.engine.log import log
from flock.engine.module import FlockModule
from flock.engine.results import Effect, Step
from flock.engine.signature import Signature
from flock.folders.result import FlowResult, Turn

if TYPE_CHECKING:
    from flock.folders.content import Part
    from flock.folders.sources import Sources
    from flock.folders.target import Target
    from flock.folders.tree import Tree


@dataclass
class Desk:
    """A run's `deps`. Steps pass references, which they look up here, so the journal holds no document."""

    result: FlowResult
    target: Target
    sources: Sources = field(init=False)
    tree: Tree = field(init=False)
    paths: dict[str, str] = field(default_factory=dict)
    """Each file's output."""
    recipe: str = ""
    parts: dict[str, Part] = field(default_factory=dict)
    """The parts of the long files that are being read, by label."""


class _NoteTurn(FlockModule):
    async def on_terminate(self, agent: AnyAgent, inputs: Any, context: FlockContext, result: Any) -> None:
        assert isinstance(agent, Role)
        reuse = context.draft.cache[0]
        turn = Turn(agent.role, _subject(inputs), reuse.reused, reuse.changed)
        context.deps.result.turns.append(turn)
        log.info("{}: {}", f"{turn.role} {turn.subject}".strip(), "reused" if turn.reused else "asked")


class Role(FlockAgent):
    """Each gives the output `calls`, the number of model calls that its result stands for, even when reused."""

    description = ""
    role = ""
    pure = True
    modules: Sequence[FlockModule] = (_NoteTurn(),)

    @property
    def desk(self) -> Desk:
        desk: Desk = self.context.deps
        return desk

    async def ask(self, content: Any, schema: Signature | None = None, examples: Iterable[Message] = ()) -> Reply:
        """The instructions come first and `content` last, so that a provider's prompt cache serves the rest."""
        draft = self.context.draft
        messages = [{"role": "system", "content": self.description}, *examples, {"role": "user", "content": content}]
        log.opt(lazy=True).debug("{} request:\n{}", lambda: self.role, lambda: _shown(messages))
        before = len(draft.effects)
        try:
            reply = await complete(draft, messages, schema, settings={"temperature": 0})
        finally:
            self.desk.result.calls.update([self.role] * (len(draft.effects) - before))
        log.debug("{} reply:\n{}", self.role, reply.text)
        return reply

    def outputs(self, **values: Any) -> dict[str, Any]:
        draft = self.context.draft
        return values | {"calls": _calls(draft.effects, draft.children)}


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _calls(effects: Sequence[Effect], children: Sequence[Step]) -> int:
    return len(effects) + sum(step.outputs.get("calls") or _calls(step.effects, step.children) for step in children)


def _subject(inputs: dict[str, Any]) -> str:
    if "notes" in inputs:
        return f"({len(inputs['notes'])} notes)"
    return str(inputs["document"]["name"]) if "document" in inputs else ""


def _shown(messages: list[Message]) -> str:
    lines = []
    for message in messages:
        content = message["content"]
        parts = [{"text": content}] if isinstance(content, str) else content
        lines += [f"[{message['role']}] {part.get('text') or shorten(str(part), 100)}" for part in parts]
    return "\n".join(lines)
