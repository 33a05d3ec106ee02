"""What a notebook calls. These are the only imports that point up, and they happen only inside one."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flock.engine.scope import Scope


class Drawn:
    """As a cell's last value, it is shown as HTML."""

    __slots__ = ()


def live_progress(scope: Scope) -> AbstractContextManager[object]:
    """Around a whole run, however it ends."""
    return nullcontext()
