"""The runtime inside an activity. It takes its own part of a step, and notes what belongs on other workers.

No agent is ever sent anywhere. A worker finds its part by going through the step from the top, with the
recorded calls replayed, and leaves the same way that a pause does.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence, Set
from typing import TypeVar

from flock.address import Address
from flock.engine.declare.agent import AnyAgent
from flock.engine.declare.field import MISSING
from flock.engine.declare.module import STEP_HOOKS, overrides
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.calls import fan_out
from flock.engine.run.pause import Paused
from flock.engine.run.retries import GIVEN_UP
from flock.engine.run.runtime import LocalRuntime
from flock.engine.run.scope import Items, Scope
from flock.errors import Failure, FlockError
from flock.handoff import HandOffRequest
from flock.journal.read.log import RunLog
from flock.limits import Limits
from flock.results import Step
from flock.temporal.messages import Job, Share, fault_of

T = TypeVar("T")
_LOOK_AGAIN_SECONDS = 0.02


class Placement(LocalRuntime):
    def __init__(self, job: Job, queues: Set[str], recorded: RunLog) -> None:
        super().__init__()
        self.shares: list[Share] = []
        self.lanes = 0
        self.visits: dict[str, list[str]] = {}
        self.faults: dict[str, Failure] = {}
        self.visited = 0
        self._part = job.part
        self._default = job.terms.queue
        self._queues = queues
        self._recorded = recorded
        self._own_visits = set(job.part.visits)
        self._on_the_way = _ancestors([*job.part.visits, *(share.address for share in job.part.shares)])
        self._waiting = _ancestors(job.part.waiting)
        self._begun = {*recorded.under, *(record.address for record in recorded.records)}
        self._visiting = self._unspread = 0

    async def step(self, scope: Scope, agent: AnyAgent, arrival: HandOffRequest) -> Step:
        address = scope.next_address
        if not scope.caller or address in self._recorded.steps or address in self._on_the_way:
            return await super().step(scope, agent, arrival)
        if address in self._own_visits:
            await self._visit(address, super().step(scope, agent, arrival))
        if self._own_visits and self._own_visits.isdisjoint(address.ancestors()):
            await self._leave()
        self._raise_fault(scope.caller, address)
        queue = next(filter(None, (a.task_queue for a in (agent, *scope.callers()))), self._default)
        if queue in self._queues:
            return await super().step(scope, agent, arrival)
        takes_turns = bool(self.visits) and queue not in self.visits and _shares_values(scope.caller)
        if address not in self._waiting and not takes_turns:
            self.visits.setdefault(queue, []).append(address)
        raise Paused([])

    async def spread(self, active: ActiveStep, items: Items, item: Callable[[int], Awaitable[T]]) -> Sequence[T]:
        address = items.place
        count = len(items.addresses)
        concurrency = items.concurrency
        self._raise_fault(active, address)
        if self._own_visits and (indexes := [n for n, at in enumerate(items.addresses) if at in self._on_the_way]):
            lanes = next((share.concurrency for share in self._part.shares if share.address == address), concurrency)
            return await self._here(indexes, item, lanes)
        for share in self._part.shares:
            if share.address == address:
                await self._take_share(share, item)
        is_in_place = all(at == address.child(index) for index, at in enumerate(items.addresses))
        if is_in_place and (shares := self._cut(active, address, count, concurrency or count)):
            self.shares = shares
            self.lanes = min(len(shares), concurrency or count)
            raise Paused([])
        return await self._here(range(count), item, concurrency)

    def _raise_fault(self, caller: ActiveStep, address: Address) -> None:
        """Raise what another worker failed with at this address, after giving the caller that worker's records."""
        if fault := self._part.faults.get(address):
            assert caller.scope.run.replay
            caller.adopt(*caller.scope.run.replay.work_under(address))
            raise fault.error()

    def _cut(self, active: ActiveStep, address: Address, count: int, concurrency: int) -> list[Share]:
        """Divide the items that have not begun into shares for other workers, or give none to keep them all here.

        Each of those workers goes through the step from the top, so no code of the user's may lie above the fan-out.
        """
        agents = (active.agent, *active.scope.callers())
        modules = [*active.scope.definition.modules, *(module for agent in agents for module in agent.modules)]
        has_hooks = any(overrides(module, hook) for module in modules for hook in STEP_HOOKS)
        has_hooks = has_hooks or any(callable(agent.instructions) for agent in agents)
        if self._unspread or self._own_visits or has_hooks or not all(agent.only_delegates for agent in agents):
            return []
        # The workflow keeps count only of the limits of the run as a whole.
        if _shares_values(active) or _is_under_nested_limits(active.scope):
            return []
        size = max(1, math.ceil(count / self._part.width))
        spans = []
        for first in range(0, count, size):
            start = stop = min(first + size, count)
            while start > first and address.child(start - 1) not in self._begun:
                start -= 1
            if start < stop:
                spans.append((start, stop))
        return [Share(address, *span, max(1, concurrency // len(spans))) for span in spans] if len(spans) > 1 else []

    async def _here(
        self, indexes: Sequence[int], item: Callable[[int], Awaitable[T]], concurrency: int | None
    ) -> Sequence[T]:
        several = len(indexes) > 1
        self._unspread += several
        try:
            return await fan_out(len(indexes), lambda at: item(indexes[at]), concurrency)
        finally:
            self._unspread -= several

    async def _take_share(self, share: Share, item: Callable[[int], Awaitable[T]]) -> None:
        try:
            await self._here(range(share.start, share.stop), item, share.concurrency)
        except FlockError as error:
            self.faults[share.address] = fault_of(error)
        raise Paused([])

    async def _visit(self, address: str, step: Awaitable[Step]) -> None:
        self._visiting += 1
        self.visited += 1
        try:
            await step
        except FlockError as error:
            self.faults[address] = fault_of(error)
        except Paused as pause:
            await self._leave(pause, ended=1)
        await self._leave(ended=1)

    async def _leave(self, pause: Paused | None = None, ended: int = 0) -> None:
        """End the activity with a pause, once the other visits are over: it cancels their calling agent's tasks."""
        self._visiting -= ended
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        while self._visiting:
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        raise pause or Paused([])


def _shares_values(active: ActiveStep) -> bool:
    """All branches draw on a session's values and on a retry's earlier calls, so only one worker may at a time."""
    return bool(active.scope.run.conversation) or active.lookup(GIVEN_UP) is not MISSING


def _is_under_nested_limits(scope: Scope) -> bool:
    while scope.caller:
        budget = scope.budget
        scope = scope.caller.scope
        if budget is not scope.budget and budget.limits != Limits(budget.limits.max_steps):
            return True
    return False


def _ancestors(addresses: Sequence[str]) -> set[str]:
    return {outer for address in addresses for outer in Address(address).ancestors()}
