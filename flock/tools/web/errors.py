"""How a web tool fails."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from flock.common.extras import needs
from flock.common.redaction import redact
from flock.common.threads import in_thread
from flock.errors import ToolError, shorten

T = TypeVar("T")


class WebError(ToolError):
    """A request was refused, failed, took too long or was too large."""


async def with_library(name: str, work: Callable[[Any], T], timeout: float) -> T:
    """Hand a library of the `web` extra to `work`, in a thread that is abandoned after `timeout` seconds."""
    try:
        library = await in_thread(import_module, name)
    except ImportError as error:
        missing = WebError(f"This tool {needs('web', error)}")
        missing.affects_all = True
        raise missing from None
    try:
        async with asyncio.timeout(timeout):
            result: T = await in_thread(work, library)
            return result
    except WebError:
        raise
    except TimeoutError:
        raise WebError(f"{name} did not finish within {timeout:g} s.") from None
    except Exception as error:  # These libraries let their HTTP clients' own errors through.
        raise WebError(f"{name} failed: {shorten(redact(str(error), ()))}") from None
