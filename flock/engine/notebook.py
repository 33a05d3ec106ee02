"""What a notebook calls. These are the only imports that point up, and they happen only inside one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flock.engine.limits import Budget
    from flock.engine.scope import Scope

is_followed: ContextVar[bool] = ContextVar("is_followed", default=False)
"""True within a run or a batch's row, where a further run shows no progress of its own."""


class Drawn:
    """As a cell's last value, it is shown as HTML."""

    __slots__ = ()

    def _repr_html_(self: Any) -> str:
        from flock.display.html.views import cell

        return cell(self)


def draw_batch(outcomes: Sequence[Any]) -> str:
    from flock.display.html.views import batch_cell

    return batch_cell(outcomes)


def live_progress(scope: Scope) -> AbstractContextManager[object]:
    """Around a whole run, however it ends."""
    return _following_run(scope) if _shows_progress() else nullcontext()


def batch_progress(budget: Budget, total: int | None) -> AbstractContextManager[Callable[[str], None]]:
    """Around a whole batch. It gives a function to call with the status of each row that ends."""
    if not _shows_progress():
        return nullcontext(lambda status: None)
    from flock.display.html.progress import following_batch

    return following_batch(budget, total)


@contextmanager
def _following_run(scope: Scope) -> Iterator[None]:
    from flock.display.html.progress import following_run

    token = is_followed.set(True)
    try:
        with following_run(scope):
            yield
    finally:
        is_followed.reset(token)


def _shows_progress() -> bool:
    if "ipykernel" not in sys.modules or is_followed.get() or os.environ.get("FLOCK_PROGRESS") == "0":
        return False
    return hasattr(sys.modules["IPython"].get_ipython(), "kernel")
