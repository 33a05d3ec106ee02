"""Cuts a stream of bytes into its events."""

from __future__ import annotations


class LineParser:
    """Turns bytes, cut anywhere, into complete lines."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[str]:
        if self._after_cr and chunk:  # The two bytes of a CRLF may arrive apart.
            chunk = chunk.removeprefix(b"\n")
            self._after_cr = False
        if b"\r" in chunk:
            self._after_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines, newline, rest = chunk.rpartition(b"\n")
        if newline:
            lines = b"".join([*self._unfinished, lines])
            self._unfinished.clear()
        self._unfinished.append(rest)
        return lines.decode("utf-8", "replace").split("\n") if newline else []


class EventParser(LineParser):
    """Turns bytes, cut anywhere, into the data of each complete server-sent event."""

    def __init__(self) -> None:
        super().__init__()
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> list[str]:
        events = []
        for line in super().feed(chunk):
            field, _, value = line.removeprefix("\ufeff").partition(":")
            if field == "data":
                self._data.append(value.removeprefix(" "))
            elif not line and self._data:
                events.append("\n".join(self._data))
                self._data.clear()
        return events
