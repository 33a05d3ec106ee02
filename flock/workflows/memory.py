"""The cache, the stacks and the vector store, kept in the run's state so that it can be resumed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from flock.errors import InputError
from flock.extend import FlockContext
from flock.models.embeddings import Embedder
from flock.workflows.enums import InputValueType, OutputType
from flock.workflows.format import INPUT, RESULT, Input, InputValue, Output
from flock.workflows.store import VectorStore
from flock.workflows.text import Value, as_item, canonical, render

_STACK_READERS = (InputValueType.POP, InputValueType.PEEK, InputValueType.GET_ALL, InputValueType.SIZE)


def stack_name(key: str) -> str:
    """A stack's name in the state. It has a prefix, since the cache may have the same key."""
    return f"flock.stack.{key}"


def variable_of(reference: InputValue | Output) -> str | None:
    """The variable that must be there for a reference to find something, or that an output writes."""
    if reference.type in _STACK_READERS or reference.type is OutputType.PUSH:
        return stack_name(reference.key)
    if reference.type is InputValueType.INPUT:
        return INPUT
    is_cached = reference.type in (InputValueType.READ, OutputType.WRITE) and not getattr(reference, "or_text", None)
    return reference.key if is_cached else None


def cache_keys(inputs: Iterable[Input]) -> list[str]:
    references = (given.value for given in inputs if given.value.type not in _STACK_READERS)
    return [name for reference in references if (name := variable_of(reference))]


class Memory:
    """A workflow's memory, as one step reads and writes it."""

    def __init__(self, context: FlockContext, embedder: Embedder) -> None:
        self.context = context
        self.store = VectorStore(context, embedder)

    def stack(self, key: str) -> list[str] | None:
        items: list[str] | None = self.context.state.get(stack_name(key))
        return items

    async def gather(self, inputs: Sequence[Input], task: str) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for given in inputs:
            values[given.name] = await self.resolve(given.value)
            if given.required and values[given.name] is None:
                raise InputError(f"Task {task!r} lacks its required input {given.name!r}: {_why_not(given.value)}.")
        return values

    async def resolve(self, reference: InputValue) -> Value:
        key = reference.key
        items = self.stack(key)
        index = reference.index or 0
        match reference.type:
            case InputValueType.INPUT:
                return self._read(INPUT)
            case InputValueType.READ:
                return self._value_or_text(key) if reference.or_text else self._read(key)
            case InputValueType.POP:
                return self.context.pop_variable(stack_name(key)) if items else None
            case InputValueType.PEEK:
                return items[index] if items and index < len(items) else None
            case InputValueType.GET_ALL:
                return items
            case InputValueType.SIZE:
                return str(len(items or ()))
            case InputValueType.STRING:
                return canonical(key)
            case InputValueType.SEARCH:
                return canonical(render(await self.store.search(self._value_or_text(key)))) or None

    async def repeat_pops(self, inputs: Sequence[Input]) -> None:
        """A failed step's writes are dropped, but what it popped must stay popped, or a bad item comes back."""
        for given in inputs:
            is_search = given.value.type is InputValueType.SEARCH
            missing = self.store.is_empty if is_search else await self.resolve(given.value) is None
            if missing and given.required:
                return

    async def write(self, output: Output, result: str) -> None:
        text = result if output.value == RESULT else canonical(output.value)
        match output.type:
            case OutputType.WRITE:
                self.context.set_variable(output.key, text)
            case OutputType.PUSH:
                self.context.append_variable(stack_name(output.key), text)
            case OutputType.INSERT:
                await self.store.insert(text)

    def _read(self, key: str) -> str | None:
        value = self.context.state.get(key)
        return None if value is None else as_item(value)

    def _value_or_text(self, key: str) -> str:
        # A list that the run was given is in the state under its plain key too.
        value = None if isinstance(self.context.state.get(key), list) else self._read(key)
        return (self.stack(key) or [key])[-1] if value is None else value


def _why_not(reference: InputValue) -> str:
    match reference.type:
        case InputValueType.INPUT:
            return "the run was given no input"
        case InputValueType.READ:
            return f"the cache has no key {reference.key!r}"
        case InputValueType.SEARCH:
            return "nothing has been inserted to search in"
        case InputValueType.PEEK:
            return f"the stack {reference.key!r} has no item {reference.index or 0}"
    return f"the stack {reference.key!r} is empty"
