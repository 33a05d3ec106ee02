"""Flocks and runs, drawn for people."""

from flock.display.mermaid import mermaid
from flock.display.text import harmless

__all__ = ["harmless", "mermaid"]
