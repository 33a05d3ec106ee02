"""Where in a run something happened."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal

__all__ = ["Address"]

Role = Literal["agent", "router", "part"]
"""Who made a call: the step's agent, its router, or another part of it, such as a module or a guard."""

ROUTER = "router"
INSIDE_MODEL = "inner"
_OF_A_CALL = re.compile(r"[!?][^/]*$")
_SUFFIXES = re.compile(r"[!?#~][^/]*$")


class Address(str):
    """The place of a step, a call or a question in its run. It is text, with a segment for each level.

    `3` is the run's fourth step, `3/1` its agent's second call, and `3/1/0` the first step or tool call of that. The
    router and each part count their own calls (`3/router:0`, `3/Audit:0`), so adding one moves nobody else's.
    A suffix marks what belongs to a call: `#1` its second attempt, `~1` a hook's second call for it, `?` its approval,
    `!0` its start and `!cut` its cancellation. An address only says where a record stands: a resumed run finds it by
    what the call is. If another call has taken its place by then, a new one gets `+` and a digest.
    """

    __slots__ = ()

    def child(self, segment: object) -> Address:
        """The address one level further in."""
        return Address(f"{self}/{segment}" if self else segment)

    def suffixed(self, suffix: str) -> Address:
        """The address of something that belongs to this call."""
        return Address(self + suffix)

    @property
    def parent(self) -> Address:
        """The address one level further out. That of the run's own steps is empty."""
        return Address(self.rpartition("/")[0])

    def ancestors(self) -> Iterator[Address]:
        """Its parent, that one's parent, and so on up to one of the run's own steps."""
        outer = self
        while outer := outer.parent:
            yield outer

    @property
    def is_top(self) -> bool:
        """Whether it is one of the run's own steps, or the run itself."""
        return "/" not in self

    @property
    def top(self) -> Address:
        """The run's own step in which it lies."""
        return Address(self.partition("/")[0])

    @property
    def number(self) -> int:
        """Of a step: how many came before it in its run, or in its call."""
        return int(self.rpartition("/")[2])

    @property
    def call(self) -> Address:
        """Of an approval or a start mark: the tool call that it is about. Of anything else: itself."""
        return Address(_OF_A_CALL.sub("", self))

    @property
    def base(self) -> Address:
        """The call itself, without the suffix of any attempt, approval or mark."""
        return Address(_SUFFIXES.sub("", self))

    @property
    def is_cut_off(self) -> bool:
        """Whether it is that of a model call which was cancelled or has failed, and so has a cost but no reply."""
        return "!cut" in self.rpartition("/")[2]

    def enclosing(self) -> Iterator[Address]:
        """Every call and step that it is a part of, innermost first."""
        for outer in (self, *self.ancestors()):
            yield from dict.fromkeys((outer.call, outer.base))

    def is_within(self, other: str) -> bool:
        """Whether it is that address, or lies under it."""
        return not other or self == other or self.startswith(f"{other}/")

    def maker_in(self, step: str) -> str:
        """The name of the router or part of that step which led to it. Empty for the step's agent."""
        return self[len(step) + 1 :].partition("/")[0].rpartition(":")[0]

    @property
    def role(self) -> Role:
        """`agent` if only agents' own calls led to it. Otherwise the role of the outermost other maker."""
        before, colon, _ = self.partition(":")
        if not colon:
            return "agent"
        return "router" if before.rpartition("/")[2] == ROUTER else "part"

    @property
    def is_inside_model(self) -> bool:
        """Whether a composite model made the call for its own use, as a cascade does to record its choices."""
        return self.parent.endswith(f"/{INSIDE_MODEL}")

    @property
    def order(self) -> list[int]:
        """Sorts a step's calls whatever the order in which they ended: its agent's, its parts', and its router's."""
        numbers = []
        for segment in self.split("/"):
            maker, _, count = segment.rpartition(":")
            numbers += [bool(maker) + (maker == ROUTER), *map(int, re.findall(r"\d+", count.partition("+")[0]))]
        return numbers


ROOT = Address()
"""The address of the run itself."""
