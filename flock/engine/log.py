"""Flock's logger, silent until the application calls `loguru.logger.enable("flock")`."""

from loguru import logger as log

__all__ = ["log"]

log.disable("flock")
