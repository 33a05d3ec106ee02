"""The builder's short ways to write inputs, outputs and conditions."""

from __future__ import annotations

from typing import Any, ClassVar

from flock.workflows.enums import Expression, InputValueType, OutputType
from flock.workflows.format import RESULT, Condition, Input, InputValue, Output
from flock.workflows.validation import validated


def _input(name: str, required: bool, **value: Any) -> Input:
    return validated(Input, {"name": name, "value": value, "required": required})


class _Reader:
    kind: ClassVar[InputValueType]

    @classmethod
    def new(cls, key: str, required: bool = True) -> Input:
        """An input that fills `{{key}}`."""
        return _input(key, required, type=cls.kind, key=key)


class Read(_Reader):
    """A value from the cache."""

    kind = InputValueType.READ


class Pop(_Reader):
    """A stack's newest item, which is removed."""

    kind = InputValueType.POP


class GetAll(_Reader):
    """A whole stack, oldest first."""

    kind = InputValueType.GET_ALL


class Size(_Reader):
    """A stack's length."""

    kind = InputValueType.SIZE


class Peek:
    """One item of a stack, counted from the oldest."""

    @staticmethod
    def new(key: str, index: int = 0, required: bool = True) -> Input:
        return _input(key, required, type=InputValueType.PEEK, key=key, index=index)


class String:
    """A fixed text."""

    @staticmethod
    def new(key: str, value: str, required: bool = True) -> Input:
        return _input(key, required, type=InputValueType.STRING, key=value)


class Search:
    """The inserted passages nearest to the value of `query` in memory, or else to the text itself."""

    @staticmethod
    def new(query: str, required: bool = True) -> Input:
        return _input(query, required, type=InputValueType.SEARCH, key=query)


class _Writer:
    kind: ClassVar[OutputType]

    @classmethod
    def new(cls, key: str) -> Output:
        return validated(Output, {"type": cls.kind, "key": key, "value": RESULT})


class Write(_Writer):
    """Puts the result in the cache."""

    kind = OutputType.WRITE


class Push(_Writer):
    """Puts the result on a stack."""

    kind = OutputType.PUSH


class Insert(_Writer):
    """Makes the result searchable. There is one vector store, so the key is only a label."""

    kind = OutputType.INSERT


class ConditionBuilder:
    """Makes a `Condition`."""

    @staticmethod
    def build(expected: Any, expression: Expression, input: Input | InputValue, target_if_not: str) -> Condition:
        parts = {"expression": expression, "expected": str(expected), "target_if_not": target_if_not}
        return validated(Condition, {"input": getattr(input, "value", input), **parts})
