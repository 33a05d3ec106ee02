"""A run's events as a tree of steps and tools, drawn within a given height."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from rich.cells import chop_cells
from rich.text import Text

from flock.address import Address
from flock.display.html.words import clip, duration, gist
from flock.display.text import counts_text, harmless
from flock.events import Event, RunFinished, RunStarted, StepFinished, StepStarted, TextDelta, ToolCalled, ToolReturned
from flock.results import Step

_KEPT = 20
_TEXT_KEPT = 2000
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {"done": ("✓", "green"), "failed": ("✗", "red"), "paused": ("?", "yellow"), "stopped": ("■", "yellow")}


@dataclass(frozen=True)
class _Detail:
    children: int
    opens_ended: bool
    text_lines: int


_DETAILS = [_Detail(n, True, 3) for n in (_KEPT, 8, 4)] + [_Detail(n, False, 1) for n in (16, 12, 8, 6, 4, 3, 2, 1)]
"""The first that fits is drawn."""


@dataclass(eq=False)
class _Node:
    address: str
    name: str
    parent: _Node | None = None
    number: int = 0
    state: str = "running"
    began: float = field(default_factory=time.monotonic)
    note: str = ""
    outputs: Mapping[str, Any] = field(default_factory=dict)
    call: str = ""
    text: str = ""
    """The end of what the model has said so far in that call."""
    children: int = 0
    running: dict[str, _Node] = field(default_factory=dict)
    ended: deque[_Node] = field(default_factory=lambda: deque(maxlen=_KEPT))

    @cached_property
    def gist(self) -> str:
        return gist(self.outputs)


class Tree:
    """It keeps what is under way and the latest of what has ended, so drawing costs the same in any run."""

    def __init__(self) -> None:
        self._began = time.time()
        self._root = _Node("", "")
        self._open = {"": self._root}

    def hear(self, event: Event) -> None:
        match event:
            case RunStarted():
                for step in event.earlier:
                    self.hear(StepStarted(event.run_id, step.address, step.agent))
                    self.hear(StepFinished(event.run_id, step.address, step.agent, step))
            case StepStarted():
                self._start(event.address, clip(event.agent, 40))
            case ToolCalled():
                self._start(event.address, f"{clip(event.tool, 40)}({clip(gist(event.arguments), 40)})")
            case TextDelta():
                node = self._around(event.address)
                earlier = node.text if node.call == event.address else ""
                node.call = event.address
                node.text = (earlier + event.text)[-_TEXT_KEPT:]
            case StepFinished(step=step) if ended := self._open.get(event.address):
                ended.note = self._note(step)
                ended.outputs = {"error": step.error} if step.error else step.outputs
                self._end(ended, "failed" if step.error else "done")
            case ToolReturned() if ended := self._open.get(event.address):
                ended.note = duration(time.monotonic() - ended.began)
                ended.outputs = {"result": event.result}
                self._end(ended, "failed" if event.is_error else "done")
            case RunFinished():
                self.close("paused")

    def close(self, state: str) -> None:
        """Whatever is still under way ends in that state."""
        for node in list(self._root.running.values()):
            self._end(node, state, state)

    def lines(self, width: int, height: int) -> list[Text]:
        for detail in _DETAILS:
            if len(list(islice(_below(self._root, "", detail, width), height + 1))) <= height:
                break
        lines = list(deque(_below(self._root, "", detail, width), maxlen=height))
        for line in lines:
            line.truncate(width, overflow="ellipsis")
        return lines

    def _around(self, address: Address) -> _Node:
        return self._open[next((outer for outer in address.ancestors() if outer in self._open), "")]

    def _start(self, address: Address, name: str) -> None:
        parent = self._around(address)
        parent.children += 1
        parent.text = ""
        self._open[address] = parent.running[address] = _Node(address, name, parent, parent.children)

    def _end(self, node: _Node, state: str, unfinished: str = "failed") -> None:
        for child in list(node.running.values()):  # A call that failed has not said so.
            self._end(child, unfinished, unfinished)
        assert node.parent
        node.state = state
        node.text = ""
        node.parent.ended.append(node.parent.running.pop(node.address))
        del self._open[node.address]

    def _note(self, step: Step) -> str:
        hand_off = step.hand_off
        took = "replayed" if step.started < self._began else "reused" if step.reused else duration(step.seconds)
        doubt = hand_off.outcome if hand_off.outcome in ("unsure", "exhausted") else ""
        route = f"→ {clip(hand_off.next_agent, 40)}" if hand_off.next_agent else doubt
        confidence = f"({hand_off.confidence:.2f})" if isinstance(hand_off.confidence, float) else ""
        return " ".join(filter(None, [took, route, confidence]))


def _below(node: _Node, indent: str, detail: _Detail, width: int) -> Iterator[Text]:
    """The latest children, those under way before those that have ended."""
    running = list(islice(reversed(node.running.values()), detail.children))
    ended = list(islice(reversed(node.ended), detail.children - len(running)))
    if hidden := node.children - len(running) - len(ended):
        under_way = len(node.running) - len(running)
        counts = counts_text({"more ended": hidden - under_way, "more running": under_way})
        yield Text(f"{indent}{'├─ ' if node.parent else ''}… {counts}", "dim")
    shown = sorted([*running, *ended], key=lambda child: child.number)
    for child in shown:
        branch, stem = ("", "  ") if not node.parent else ("└─ ", "   ") if child is shown[-1] else ("├─ ", "│  ")
        yield Text.assemble((indent + branch, "dim"), _label(child))
        if detail.opens_ended or child.state != "done":
            yield from _below(child, indent + stem, detail, width)
        if text := " ".join(harmless(child.text).split()):
            for line in chop_cells(text, max(8, width - len(indent + stem)))[-detail.text_lines :]:
                yield Text.assemble((indent + stem, "dim"), (line, "italic"))


def _label(node: _Node) -> Text:
    if node.state != "running":
        return Text.assemble(_MARKS[node.state], " ", (node.name, "bold"), (f"  {node.note}  ", "dim"), node.gist)
    now = time.monotonic()
    mark = _SPINNER[int(now * 10) % len(_SPINNER)]
    return Text.assemble((mark, "cyan"), " ", (node.name, "bold"), (f"  {duration(now - node.began)}", "dim"))
