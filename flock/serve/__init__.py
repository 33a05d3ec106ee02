"""A flock over HTTP and MCP. Needs the `serve` extra."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flock.serve.app import FlockApp

__all__ = ["FlockApp"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from flock.common.extras import importing

    with importing("serve"):
        from flock.serve.app import FlockApp
    return FlockApp
