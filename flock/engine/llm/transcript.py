"""One step's conversation with its model: all of it, and the part that fits the next request."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import Tool
from flock.engine.llm.composite import knows_context
from flock.engine.llm.conversation import Conversation
from flock.engine.llm.window import READER, Position, Window, name_of, size_of
from flock.errors import ContextOverflowError
from flock.messages import ChatModel, LeftOut, Message, Schema, text_of

# Fewer than most text has, and a share that leaves room for the reply.
_BYTES_A_TOKEN = 3
_SHARE_OF_CONTEXT = 0.75
_TASK_CHARACTERS_A_TOKEN = 4
"""A task is taken not to fit, before the provider says so, only if it is this long."""
_LEAST_ROOM = 1000
_UNLIMITED = 2**40
_MOST_MATCHES = 10
_AROUND_A_MATCH = 200

_stated: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""The tokens that a model takes, where its provider has said so."""


class Transcript:
    """`opening` is the system message and the examples, which always stay. So do the `schemas`."""

    reading: Callable[[Sequence[Message]], list[Message]] = list
    """Is given the messages that are read in full, and takes their marks."""

    def __init__(
        self,
        model: ChatModel,
        opening: list[Message],
        earlier: Conversation | None,
        this_turn: list[Message],
        schemas: Sequence[Schema | None],
        may_cut: bool = True,
        cuts_task: bool = False,
    ) -> None:
        self._model = model
        self._opening = opening
        self._earlier = earlier
        self._this_turn = this_turn
        self._schemas = schemas
        self._may_cut = may_cut
        self._turn = earlier.first + len(earlier.turns) if earlier else 0
        self._cuts_task = cuts_task
        self._stated = _stated.get(model) if _stated and _can_be_remembered(model) else None
        self._limit: int | None = None
        """In bytes, once the provider has refused this step's prompt."""
        task = this_turn[0]["content"]
        self.is_short = not (earlier or this_turn[1:]) and type(task) is str and len(task) < _LEAST_ROOM
        """True while it is a brief task alone, which fits any model and so is not measured."""

    @cached_property
    def window(self) -> Window:
        self.is_short = False
        return self._fitted()

    @cached_property
    def _fixed(self) -> int:
        return sum(map(_size, self._schemas)) + size_of(self._opening)

    @property
    def messages(self) -> list[Message]:
        return self._opening + (self._this_turn if self.is_short else self.window.messages)

    @property
    def left_out(self) -> LeftOut | None:
        return _Faded(self, self.window.faded) if not self.is_short and self.window.faded else None

    def add(self, messages: Sequence[Message]) -> None:
        self.window.add_turn(self._turn, messages, len(self._this_turn))
        self._this_turn += messages

    def shrink(self, error: ContextOverflowError) -> bool:
        """Fit it into less, and say whether that made it smaller."""
        sent = self._fixed + self.window.size
        share = min(0.8 * error.limit / error.sent, 0.8) if error.limit and error.sent else 0.5
        if error.limit and not error.sent:
            share = min(error.limit * _BYTES_A_TOKEN * _SHARE_OF_CONTEXT / sent, 0.7)
        has_files = any(isinstance(message.get("content"), list) for message in self.messages)
        is_about_tokens = error.status != 413 and (error.status or 0) < 500 and not has_files
        if error.limit and is_about_tokens and not error.replayed and _can_be_remembered(self._model):
            _stated[self._model] = error.limit
        self._limit = int(sent * share)
        before = self.window.size
        self.window = self._fitted()
        return self.window.size < before

    def numbered(self) -> Iterator[tuple[Position, Message]]:
        """Every message in full, latest first."""
        turns = [*(self._earlier.turns if self._earlier else ()), self._this_turn]
        for back, turn in enumerate(reversed(turns)):
            yield from (((self._turn - back, at), m) for at, m in reversed(list(enumerate(self.reading(turn)))))

    def _fitted(self) -> Window:
        is_known = knows_context(self._model)
        tokens = self._model.context_tokens()
        if self._stated:
            tokens = min(tokens, self._stated) if is_known else self._stated
        whole = self._limit or int(tokens * _BYTES_A_TOKEN * _SHARE_OF_CONTEXT)
        step = whole // 16 or 1  # So that the room stays the same while the instructions vary a little.
        room = max(whole - -(-self._fixed // step) * step, _LEAST_ROOM)
        window = self._earlier.window(room) if self._earlier else Window(room)
        task, *exchanges = self._this_turn
        size = size_of([task])
        is_too_long = len(text_of(task)) > tokens * _TASK_CHARACTERS_A_TOKEN
        if not (self._limit or (self._may_cut and (is_known or self._stated))):
            self._add_whole(window, task, size)
            window.room = _UNLIMITED  # An assumed size is no reason to cut this turn. The provider will say.
        elif self._cuts_task and (self._limit or is_too_long):
            window.add((self._turn, 0), [task], room)
        elif is_too_long and not self._limit:  # Some servers would cut it without a word.
            raise ContextOverflowError(f"{self._model.name} takes {tokens:,} tokens, which is less than these inputs.")
        else:
            self._add_whole(window, task, size)
        if exchanges:
            window.add_turn(self._turn, exchanges, 1)
        return window

    def _add_whole(self, window: Window, task: Message, size: int) -> None:
        if size > window.room // 2:
            window.room = max(window.room, size + window.room // 8)
        window.whole = (self._turn, 0)
        window.add((self._turn, 0), [task], size)


@lru_cache(maxsize=4096)
def _size(schema: Schema | None) -> int:
    return len(str(schema.json)) + len(schema.description) if schema else 0


def _can_be_remembered(model: ChatModel) -> bool:
    return isinstance(model, Hashable) and hasattr(model, "__weakref__")


class _Faded(NamedTuple):
    transcript: Transcript
    end: Position

    def messages(self, after: Sequence[int] = ()) -> list[Message]:
        return [message for at, message in self.transcript.numbered() if tuple(after) < at <= self.end][::-1]


class ResultReader(Tool):
    """Lets the model read or search what it is no longer shown."""

    is_internal = True

    def __init__(self, transcript: Transcript) -> None:
        about = (
            "Long and older parts of this conversation are left out. Read a result by its id, from a character offset; "
            "or give words to search for, in one result or, with no id, in the whole conversation."
        )
        super().__init__(READER, about, Signature.of("id: str = '', offset: int = 0, search: str = ''"), read_only=True)
        self._transcript = transcript

    async def run(self, arguments: dict[str, Any], context: Any) -> str:
        name = arguments["id"].strip()
        offset = max(arguments["offset"], 0)
        words = arguments["search"].strip()
        texts = ((name_of(at), text_of(m)) for at, m in self._transcript.numbered() if name in ("", name_of(at)))
        if words:
            found = list(islice(_matches(texts, words), _MOST_MATCHES))
            return "\n".join(found) or f"Nothing holds {words!r}."
        if not name or (text := next(texts, (name, None))[1]) is None:
            return (
                f"Error: there is no result with the id {name!r}. Give one that a note names, or words to search for."
            )
        part = text[offset:].encode(errors="replace")[: self._transcript.window.room // 3].decode(errors="ignore")
        end = offset + len(part)
        return part + (f"… [{READER}(id={name!r}, offset={end}) has the rest.]" if end < len(text) else "")


def _matches(texts: Iterator[tuple[str, str]], words: str) -> Iterator[str]:
    pattern = re.compile(re.escape(words), re.IGNORECASE)
    for name, text in texts:
        if not text.startswith(("[id=", "Nothing holds")):  # Not the results of earlier searches.
            for found in islice(pattern.finditer(text), _MOST_MATCHES // 2):
                start = max(found.start() - _AROUND_A_MATCH, 0)
                yield f"[id={name!r}, offset={start}] {text[start : found.end() + _AROUND_A_MATCH]}"
