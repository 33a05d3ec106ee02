"""Runs an agent, or a whole flock, on every item of a list."""

from __future__ import annotations

from types import GenericAlias
from typing import Any

from flock.common.types import converts_by_hand
from flock.errors import FlockError, LimitError, WiringError, described, nearest
from flock.extend import AnyAgent, Declaration, Definition, Field, FlockAgent, Signature
from flock.results import Result, outputs_of

__all__ = ["MapAgent"]


class MapAgent(FlockAgent):
    """Runs an agent on every item of a list.

    It gives each item of the input `over` to `agent` as its input `item`, in a scope of its own.

    The output `into` lists the children's outputs in input order. A failed item raises, unless
    `errors_into` names an output for `{"index", "item", "error"}`; it is then left out of `into`.
    """

    description = ""
    only_delegates = True
    fixed_settings = ("over", "into", "errors_into")

    def __init__(
        self,
        name: str | None = None,
        *,
        agent: Any,
        over: str = "items",
        item: str | None = None,
        into: str = "results",
        errors_into: str | None = None,
        concurrency: int = 16,
        max_items: int | None = None,
        **options: Any,
    ) -> None:
        self.agent = as_child(agent)
        needed = [] if isinstance(self.agent, str) else self.agent.required_inputs
        if not item and len(needed) > 1 and "item" not in needed:
            raise WiringError(f"MapAgent {name!r}: say with item= which of {', '.join(needed)} gets the items.")
        self.item = item or ("item" if "item" in needed or not needed else needed[0])
        self.over, self.into, self.errors_into = over, into, errors_into
        self.concurrency, self.max_items = concurrency, max_items
        if concurrency < 1 or (max_items or 0) < 0:
            raise WiringError(f"MapAgent {name!r}: concurrency is at least 1, and max_items at least 0.")
        outputs = [Field(output, list[dict[str, Any]]) for output in (into, errors_into) if output]
        super().__init__(name, input=Signature([Field(over, list[Any])]), output=Signature(outputs), **options)

    async def evaluate(self, inputs: dict[str, Any]) -> dict[str, Any]:
        items = inputs[self.over]
        if self.max_items is not None and len(items) > self.max_items:
            message = f"{self.name!r} got {len(items):,} items in {self.over!r}, above max_items={self.max_items}."
            raise LimitError(message, limit="max_items")
        outcomes = await self.context.call_all(
            [(self.agent, {self.item: item}) for item in items],
            concurrency=self.concurrency,
            keep_going=bool(self.errors_into),
            place=lambda index: f"In {self.name!r}, item {index} of {self.over!r}",
        )
        outputs: dict[str, Any] = {self.into: [outputs_of(done) for done in outcomes if isinstance(done, Result)]}
        if self.errors_into:
            outputs[self.errors_into] = [
                {"index": index, "item": items[index], "error": described(error)}
                for index, error in enumerate(outcomes)
                if isinstance(error, FlockError)
            ]
        return outputs

    def declare_work(self, definition: Definition) -> Declaration:
        declared = Declaration.of_call(definition, self.agent, {self.item: Any}, self.max_items)
        for child in (called.start for called in declared.children):
            fields = child.input_signature.fields
            if self.item in fields and not (self.errors_into or converts_by_hand(child.input_signature.model)):
                declared.expects = {self.over: GenericAlias(list, fields[self.item].annotation)}
            elif self.item not in fields and fields and child.model_backed and not (child.router or child.tools):
                declared.faults.append(
                    f"{child.name!r} never reads the item {self.item!r}. {nearest(self.item, fields)}"
                )
        return declared


def as_child(given: Any) -> str | AnyAgent:
    """An agent, its name, or a flock, which starts at its first agent."""
    child = given.as_agent() if hasattr(given, "as_agent") else given
    if not isinstance(child, str | FlockAgent):
        raise WiringError(f"Expected an agent, its name or a flock, not {given!r}.")
    return child
