"""Carries the caller's span to the workers, so that a run's steps are one trace wherever they are taken."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager


def current_trace() -> dict[str, str]:
    """The W3C ids alone. Baggage may hold anything, and so stays out of the history."""
    carrier: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(carrier)
    return carrier


@contextmanager
def within_trace(carrier: dict[str, str]) -> Iterator[None]:
    if not carrier or "opentelemetry.trace" not in sys.modules:
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract(carrier))
    try:
        yield
    finally:
        context.detach(token)
