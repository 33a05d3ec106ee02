"""Flock's logger, silent until the application calls `loguru.logger.enable("flock")`."""

from loguru import logger as log

__all__ = ["log", "log_start"]

log.disable("flock")


def log_start(run_id: str) -> bool:
    """Whether anyone hears it. If not, the run's steps skip a call that costs a tenth of a step even when silent."""
    heard: list[None] = []
    _lazy.debug("Run {} starts", lambda: heard.append(None) or run_id)  # type: ignore[func-returns-value]
    return bool(heard)


_lazy = log.opt(lazy=True)
