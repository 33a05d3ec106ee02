"""Asks several agents at once, and keeps the first good answer."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from flock.agents.group import GroupAgent, acting_tools
from flock.common.threads import invoke
from flock.errors import FlockError, WiringError, stops_the_run
from flock.extend import Analysis, Declaration, Definition, Signature, takes_class_settings
from flock.results import finished_outputs

__all__ = ["RaceAgent"]


class RaceAgent(GroupAgent):
    """Starts all its `agents`, gives the first answer that is accepted, and cancels the others.

    `accept` is a function of an answer's outputs; by default any answer is good. An agent that fails is out of the
    race. If all fail, the race does. If no answer is accepted, it gives the last one as rejected.
    """

    picks_among_calls = True
    own_settings = ("agents", "accept")

    @takes_class_settings
    def __init__(
        self,
        name: str | None = None,
        *,
        agents: Iterable[Any] = (),
        accept: Callable[[dict[str, Any]], Any] | None = None,
        **options: Any,
    ) -> None:
        self.agents = agents  # type: ignore[assignment]
        self.accept = accept
        super().__init__(name, input=None, output=None, **options)

    def signatures(self) -> tuple[Signature, Signature]:
        signatures = super().signatures()
        if not self.agents or not (self.accept is None or callable(self.accept)):
            raise WiringError("a race takes at least one of `agents`, and as `accept` a function of the outputs.")
        return signatures

    async def evaluate(self, inputs: dict[str, Any]) -> dict[str, Any]:
        context = self.context
        runners = [asyncio.ensure_future(context.call(agent, inputs)) for agent in self.agents]
        rejected, errors = [], []
        try:
            for arrival in asyncio.as_completed(runners):
                try:
                    answer = finished_outputs(await arrival)
                except FlockError as error:
                    if stops_the_run(error):
                        raise
                    errors.append(error)
                    continue
                if self.accept is None or await invoke(self.accept, answer):
                    return answer
                rejected.append(answer)
        finally:
            for runner in runners:
                runner.cancel()
            await asyncio.gather(*runners, return_exceptions=True)  # Each notes what it has cost.
        if not rejected:
            raise errors[0]
        context.reject(f"No answer in the race {self.name!r} was accepted.")
        return rejected[-1]

    def infer(self, members: Sequence[Analysis]) -> Declaration:
        return super().infer(members) + acting_tools(members)

    def declare_work(self, definition: Definition) -> Declaration:
        return self.declare_members(definition)
