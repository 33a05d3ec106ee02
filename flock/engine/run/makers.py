"""Who makes an effect, and the address that it is recorded at."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from flock.address import ROOT, ROUTER, Address
from flock.common.threads import acting_task

if TYPE_CHECKING:
    from flock.engine.run.active_step import ActiveStep


def part_name(name: str, earlier: int = 0) -> str:
    """What a module's, a guard's or a tool's calls are counted under. It is never the router's name."""
    return name + "+" * (earlier + (name == ROUTER))


class Maker:
    """A step's agent, its router or one of its modules, with its own count of effects."""

    __slots__ = ("_counts", "_task", "active", "base", "inside", "name")

    def __init__(self, active: ActiveStep, name: str, base: Address = ROOT, inside: tuple[str, ...] = ()) -> None:
        self.active = active
        self.name = name
        """Empty for the agent."""
        self.inside = inside
        """The modules whose `around_model` is making these calls, and so does not wrap them."""
        self.base = base or active.address
        self._task = acting_task() if base else active.task
        self._counts: dict[str, int] = {}

    @property
    def is_code(self) -> bool:
        """Whether its requests come from an agent's or a tool's Python code, which a resume holds to its record.

        Any other request is made from the flock's definition, which may change between a pause and a resume.
        """
        return not self.name and (self.active.whole is not None or not self.active.agent.model_backed)

    @property
    def upcoming(self) -> Address:
        """The address of its next effect in order."""
        return self._address("")

    def next_address(self, request: Any = None) -> Address:
        """Where the next effect is recorded, which must never depend on timing.

        The maker's own effects are numbered in order. Those of tasks that it starts have no fixed order, so each is
        known by its `request`, and by how many of the same came before.
        """
        run = self.active.scope.run
        if self.active.failures:
            self.active.record_failures()
        series = f"{run.digest(request)[:12]}." if run.digest and acting_task() is not self._task else ""
        address = self._address(series)
        self._counts[series] = self._counts.get(series, 0) + 1
        return run.replay.address_for(self, address, request) if run.replay else address

    def _address(self, series: str) -> Address:
        return Address(f"{self.base}/{self.name}{':' if self.name else ''}{series}{self._counts.get(series, 0)}")

    @contextmanager
    def numbered_apart(self) -> Iterator[Address]:
        """Within this, any number of effects take up one position, which it gives."""
        inner, outer = self.next_address(), (self.base, self._counts)
        self.base, self._counts = inner, {}
        try:
            yield inner
        finally:
            self.base, self._counts = outer
