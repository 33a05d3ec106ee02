"""A run's answer as the text that a chat client shows, which it cannot take back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from flock.agents import TextAgent
from flock.common.values import as_text
from flock.core import Flock
from flock.events import Discarded, Event, TextDelta
from flock.extend import AnyAgent, FlockModule
from flock.routers import DefaultRouter, SwitchRouter
from flock.serve.reading import ServedRun


def answer_of(run: ServedRun, flock: Flock) -> Mapping[str, Any]:
    """The outputs that a chat shows."""
    agent = flock.agents.get(run.path[-1]) if run.path else None
    outputs = run.outputs or run.draft or {}
    return agent.said(outputs) if agent else outputs


def text_of_answer(outputs: Mapping[str, Any]) -> str:
    """Its only output, or else all of them as JSON."""
    return as_text(next(iter(outputs.values())) if len(outputs) == 1 else outputs) if outputs else ""


class LiveAnswer:
    """Text is passed on as it is written only if nothing could follow or reject it. The rest comes at the end."""

    def __init__(self, flock: Flock) -> None:
        agents = flock.agents.items()
        self.judged = {name for name, agent in agents if _may_be_rejected(agent, flock.modules)}
        """The agents whose answer a module or a router may yet turn down."""
        self._writers = {
            name for name, agent in agents if isinstance(agent, TextAgent) and not agent.router
        } - self.judged
        self._shown = ""
        self._address = ""

    def hear(self, event: Event) -> tuple[bool, str]:
        """Whether the text so far has come to an end, as before a tool call, and the text that follows."""
        if isinstance(event, TextDelta) and event.is_answer and event.agent in self._writers:
            has_ended = bool(self._shown) and event.address != self._address
            text = event.text
            self._shown, self._address = ("" if has_ended else self._shown) + text, event.address
            return has_ended, text
        if has_ended := bool(self._shown) and isinstance(event, Discarded):
            self._shown = ""
        return has_ended, ""

    def finish(self, text: str) -> tuple[bool, str]:
        """The same, for whatever of the final text has not been shown."""
        return (False, text[len(self._shown) :]) if text.startswith(self._shown) else (True, text)


def _may_be_rejected(agent: AnyAgent, modules: Sequence[FlockModule]) -> bool:
    kinds = [type(module) for module in (*modules, *agent.modules)]
    hooks = ("on_post_evaluate", "on_terminate")
    is_checked = any(getattr(kind, hook) is not getattr(FlockModule, hook) for kind in kinds for hook in hooks)
    return is_checked or not isinstance(agent.router, DefaultRouter | SwitchRouter | None)
