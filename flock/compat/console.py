"""flock-core's loggers, headings and themes."""

from __future__ import annotations

import logging
from functools import partial, partialmethod
from typing import Any

from loguru import logger
from rich.console import Console

_thresholds: dict[str | None, int] = {None: logging.ERROR}
"""The least severity that is logged, by a logger's name. None stands for all the others."""


class FlockLogger:
    """A named logger that writes to loguru: errors only, until `configure_logging` asks for more."""

    def __init__(self, name: str = "flock") -> None:
        self.name = name

    def _log(self, level: str, message: object, *args: Any, exc_info: Any = None, **details: Any) -> None:
        if _severity(level) >= _thresholds.get(self.name, _thresholds[None]):
            # Details are bound, since passing them on would make loguru read the braces in the message.
            logger.bind(**{"name": self.name, **details}).opt(depth=1, exception=exc_info).log(level, message, *args)

    debug = partialmethod(_log, "DEBUG")
    info = partialmethod(_log, "INFO")
    success = partialmethod(_log, "SUCCESS")
    warning = partialmethod(_log, "WARNING")
    error = partialmethod(_log, "ERROR")
    exception = partialmethod(_log, "ERROR", exc_info=True)


def get_logger(name: str = "flock") -> FlockLogger:
    """The logger of that name."""
    return FlockLogger(name)


def configure_logging(
    flock_level: str | int, external_level: str | int, specific_levels: dict[str, str | int] | None = None
) -> None:
    """Set the levels of `get_logger`'s loggers and of the standard library's. At DEBUG, Flock logs its steps too."""
    logging.basicConfig(level=_severity(external_level))
    _thresholds.update(dict.fromkeys(_thresholds, _severity(flock_level)))
    _thresholds.update({name: _severity(level) for name, level in (specific_levels or {}).items()})
    (logger.enable if _thresholds[None] <= logging.DEBUG else logger.disable)("flock")


def _severity(level: str | int) -> int:
    if isinstance(level, int):
        return level
    return logging.CRITICAL + 1 if level.upper() == "NO_LOGS" else logger.level(level.upper()).no


def _print(text: object, style: str) -> None:
    Console().print(str(text), style=style, markup=False, emoji=False, highlight=False)


def print_header(title: str, style: str = "blue") -> None:
    """Print a heading."""
    _print(f"\n{title}", f"bold underline {style}")


def print_subheader(title: str, style: str = "cyan") -> None:
    """Print a lesser heading."""
    _print(f"\n{title}", f"bold {style}")


print_success = partial(_print, style="green")
print_warning = partial(_print, style="yellow")


class _AnyMember(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls(name)


class OutputTheme(str, metaclass=_AnyMember):
    """A value for `output_theme`. That option is ignored, so any name is a member."""
