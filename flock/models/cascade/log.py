"""Where a cascade keeps what it learns: a list of tasks, and for each a log that is only ever added to.

A log's entry is an `outcome`, an `example` or a `correction`. The last two hold text, and so belong to an owner.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any

from flock.common.values import as_plain
from flock.errors import JournalError, nearest
from flock.extend import Store
from flock.models.cascade.shape import ROUTE, Answer, digest
from flock.results import Step

TASKS = "cascades"
RECORD = "cascade"
"""The name of the effects in which a step records a cascade's choices."""
_PAGE = 500


def space_of(task: str) -> str:
    return f"cascade/{task}"


async def entries(store: Store, task: str) -> AsyncIterator[Any]:
    after = 0
    while page := await store.read(space_of(task), after, _PAGE):
        for after, _, entry in page:  # noqa: B007
            yield entry


async def teach(
    store: Store, step: Step, right: str | Mapping[str, Any], owner: str | None, forgets: bool = False
) -> bool:
    """Give the right route or outputs to the `Learned` stage that a step asked for them. False if there was none.

    With `forgets`, take them away again.
    """
    given = {ROUTE: right} if isinstance(right, str) else right
    for plan in _plans([step]):
        task = await store.get(TASKS, plan["task"])
        values = task["values"] if task else {}
        if not (given and given.keys() <= values.keys()):
            continue
        if isinstance(right, str) and right not in values[ROUTE]:  # The router was not offered that agent.
            continue
        answer = as_plain({name: given.get(name, step.outputs.get(name)) for name in values})
        for name, value in answer.items():
            if value not in values[name]:
                raise JournalError(f"{name} cannot be {value!r}. {nearest(str(value), list(map(str, values[name])))}")
        correction = {"request": plan["request"], "text": plan["text"], "answer": answer}
        correction["is_whole"] = plan.get("is_whole", True)
        key = _correction_key(plan["request"], owner)
        if forgets:
            await store.delete(space_of(plan["task"]), key)
        else:
            await store.put(space_of(plan["task"]), key, {"correction": correction}, owner=owner)
        return True
    return False


async def correction_of(store: Store, task: str, request: str, owner: str | None) -> Answer | None:
    """The owner's correction of a request. It is read each time, so that one which was deleted has no effect."""
    space = space_of(task)
    for key in dict.fromkeys([_correction_key(request, owner), request]):  # Release 0.2 left the owner out of the key.
        if (entry := await store.get(space, key)) and await store.owner_of(space, key) == (owner or ""):
            return dict(entry["correction"]["answer"])
    return None


def _correction_key(request: str, owner: str | None) -> str:
    return f"{request}/{digest(owner)}" if owner else request


def _plans(steps: Sequence[Step]) -> Iterator[dict[str, Any]]:
    """Latest first. An agent router decides in a child of the step."""
    for step in reversed(steps):
        for effect in reversed(step.effects):
            if effect.address.is_inside_model and isinstance(effect.result, dict) and "text" in effect.result:
                yield effect.result
        yield from _plans(step.children)
