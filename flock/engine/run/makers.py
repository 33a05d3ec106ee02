"""Who makes an effect, and the address that it is recorded at.

`3/1/0` is the first tool call of the second effect of step 3's agent. The router and each module count their own
(`3/router:0`, `3/Audit:0`), so adding or removing one moves nobody else's records.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from flock.common.threads import acting_task

if TYPE_CHECKING:
    from flock.engine.run.active_step import ActiveStep

ROUTER = "router"


class Maker:
    """A step's agent, its router or one of its modules, with its own count of effects."""

    __slots__ = ("_base", "_counts", "_task", "active", "inside", "name")

    def __init__(self, active: ActiveStep, name: str, base: str = "", inside: tuple[str, ...] = ()) -> None:
        self.active = active
        self.name = name
        """Empty for the agent."""
        self.inside = inside
        """The modules whose `around_model` is making these calls, and so does not wrap them."""
        self._base = base or active.address
        self._task = acting_task() if base else active.task
        self._counts: dict[str, int] = {}

    @property
    def is_code(self) -> bool:
        """Whether its requests come from an agent's or a tool's Python code, which a resume holds to its record.

        Any other request is made from the flock's definition, which may change between a pause and a resume.
        """
        return not self.name and (self.active.whole is not None or not self.active.agent.model_backed)

    @property
    def upcoming(self) -> str:
        """The address of its next effect in order."""
        return f"{self._base}/{self.name}{':' if self.name else ''}{self._counts.get('', 0)}"

    def next_address(self, request: Any = None) -> str:
        """Where the next effect is recorded, which must never depend on timing.

        The maker's own effects are numbered in order. Those of tasks that it starts have no fixed order, so each is
        known by its `request`, and by how many of the same came before.
        """
        active, series = self.active, ""
        if recorder := active.scope.run.recorder:
            if active.failures:
                active.record_failures()
            if self.name and recorder.counts_together and self._base == active.address:
                agent = active.maker()
                if recorded := recorder.shared_address(agent.upcoming, request):
                    agent._counts[""] = agent._counts.get("", 0) + 1
                    return recorded
            if acting_task() is not self._task:
                series = f"{recorder.digest(request)[:12]}."
        count = self._counts[series] = self._counts.get(series, 0) + 1
        return f"{self._base}/{self.name}{':' if self.name else ''}{series}{count - 1}"

    @contextmanager
    def numbered_apart(self) -> Iterator[str]:
        """Within this, any number of effects take up one position, which it gives."""
        inner, outer = self.next_address(), (self._base, self._counts)
        self._base, self._counts = inner, {}
        try:
            yield inner
        finally:
            self._base, self._counts = outer
