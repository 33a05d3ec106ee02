"""Text that arrives bit by bit, and the reasoning that some models write at the start of it."""

from __future__ import annotations

import re

_OPEN = "<think>"
_CLOSE = "</think>"
_THOUGHTS = re.compile(r"\A(?:\s*<think>.*?(?:</think>\s*|\Z))+", re.DOTALL)


def whole(text: str) -> str:
    """With the halves of surrogate pairs joined, and any lone one replaced."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def answer_in(text: str) -> str:
    """Without the reasoning that it opens with. A tag further on is part of the answer."""
    return _THOUGHTS.sub("", whole(text))


class Pieces:
    """A character that is cut in two is passed on once it is whole."""

    def __init__(self) -> None:
        self.ready: list[str] = []
        """The pieces that no listener has been given yet."""
        self._pieces: list[str] = []
        self._half = ""

    def add(self, piece: str) -> None:
        if not piece.isascii() or self._half:
            piece = self._half + piece
            self._half = ""
            if "\ud800" <= piece[-1:] <= "\udbff":
                piece, self._half = piece[:-1], piece[-1]
            piece = whole(piece)
        if piece:
            self._pieces.append(piece)
            self.ready.append(piece)

    def __str__(self) -> str:
        return "".join(self._pieces)


class AnswerPieces(Pieces):
    """Does for a stream what `answer_in` does for a whole text, and gives the rest to `reasoning`."""

    def __init__(self, reasoning: Pieces) -> None:
        super().__init__()
        self._reasoning = reasoning
        self._held: str | None = ""
        """What may yet prove to be reasoning; None once the answer has begun."""

    def add(self, piece: str) -> None:
        if self._held is None:
            Pieces.add(self, piece)
            return
        self._held += piece
        start = self._held.lstrip()
        if start.startswith(_OPEN):
            thought, closed, answer = start.removeprefix(_OPEN).partition(_CLOSE)
            undecided = closed or thought[-len(_CLOSE) :]
            self._reasoning.add(thought.removesuffix(undecided))
            self._held = _OPEN + undecided
            if answer.strip():
                self._held = ""
                self.add(answer.lstrip())
        elif not _OPEN.startswith(start):
            self.release()

    def release(self) -> None:
        """What is held is not the start of a tag after all."""
        Pieces.add(self, _THOUGHTS.sub("", self._held or ""))
        self._held = None
