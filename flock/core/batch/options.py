"""How a batch is deferred to the providers' batch APIs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime

from flock.common.times import Duration
from flock.errors import WiringError


@dataclass(frozen=True, kw_only=True)
class Deferred:
    """Give it as `deferred=` in place of True, for more than the defaults.

    Example:
        flock.run_batch(inputs=rows, deferred=Deferred(deadline=timedelta(hours=6), progress=print))
    """

    deadline: Duration | datetime | None = None
    """What is still out then is cancelled and asked live. A length of time counts from the batch's first start."""
    wait: bool = True
    """False sends what it can and raises `StillWaitingError`, unless the batch is done."""
    allow_live: bool = False
    """Whether a model that has no batch API is asked live. Otherwise it is refused."""
    progress: Callable[[str], object] | None = None
    """Is given a line with the wave, the requests that are out and the saving, whenever that changes."""

    @staticmethod
    def of(given: bool | Deferred | None, deadline: Duration | datetime | None = None) -> Deferred | None:
        """What the arguments `deferred` and `deadline` amount to."""
        if not isinstance(given, bool | Deferred | None) or (deadline is not None and not given):
            raise WiringError(f"deferred is True or a Deferred, and `deadline` needs it; got {given!r}.")
        options = Deferred() if given is True else given or None
        return replace(options, deadline=deadline) if options and deadline is not None else options


class Waiting(Exception):
    """The row has no outcome in this wave."""


class Repeated(Deferred):
    """For a batch that has ended, and is only read again. Its failed rows stay failed, so nothing is paid for."""
