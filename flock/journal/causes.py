"""What a failed run's ending says besides its error: the user's traceback, the prompt, and the calls that failed."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Iterator
from traceback import walk_tb
from typing import Any

from flock.common.redaction import redact
from flock.errors import AgentError, FlockError, shorten
from flock.journal.codec import Encoder
from flock.journal.records import Body, without_files

_MOST_FRAMES = 30


def write_causes(error: BaseException, encoder: Encoder) -> Body:
    """Those of `trace`, `prompt` and `failed_in` that are known."""
    chain, body = causes_of(error), dict[str, Any]()
    frames = [frame for cause in chain for frame in _frames(cause)]
    own = [frame for frame in frames if not is_installed(frame[0])]
    if trace := own or (frames if isinstance(error, AgentError) else []):  # An agent may be installed too.
        body["trace"] = [[*frame, _source(*frame[:2])] for frame in trace[-_MOST_FRAMES:]]
    if asked := next((vars(cause)["failed_request"] for cause in chain if "failed_request" in vars(cause)), None):
        address, model, messages = asked
        body["prompt"] = [address, model, encoder.shown({"messages": [without_files(m) for m in messages]})]
    if calls := [call for cause in chain if isinstance(cause, FlockError) for call in cause.failed_in]:
        body["failed_in"] = [[address, agent, encoder.shown(inputs)] for address, agent, inputs in calls]
    return body


def causes_of(error: BaseException | None) -> list[BaseException]:
    """The error, and then each one that led to it."""
    seen: list[BaseException] = []
    while error and error not in seen:
        seen.append(error)
        error = error.__cause__
    return seen


def is_installed(file: str) -> bool:
    """Whether a file belongs to a library."""
    return "site-packages" in file or "dist-packages" in file


def _frames(error: BaseException) -> Iterator[tuple[str, int, str]]:
    for frame, line in walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "flock" and package not in sys.stdlib_module_names:
            yield frame.f_code.co_filename, line, frame.f_code.co_name


def _source(file: str, line: int) -> str:
    linecache.checkcache(file)
    return shorten(redact(linecache.getline(file, line).strip(), ()))
