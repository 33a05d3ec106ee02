"""A task's cost and agreement over time, as SVG."""

from __future__ import annotations

import math
from collections.abc import Callable
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flock.models.cascade.report import Savings, TaskSavings

_LEFT, _TOP, _WIDTH, _HEIGHT, _GAP = 48, 32, 320, 180, 72
_BLUE, _ORANGE, _GREY = "#2f7ed8", "#e07b00", "#808890"
"""They show on light pages and on dark ones."""


def savings_html(savings: Savings) -> str:
    tasks = [f"<pre>{escape(str(task))}</pre>{task.svg()}" for task in savings]
    return "".join(tasks) or f"<p>{escape(str(savings))}</p>"


def savings_svg(task: TaskSavings) -> str:
    periods, is_priced = task.periods, task.cost is not None and task.reference_cost
    top = max(1.0, math.ceil(5 * max(period.cost for period in periods) - 0.01) / 5)
    title = "Cost, against the reference alone" if is_priced else "Requests that asked the reference"
    costs, place = _axes(_LEFT, title, task.requests, 0, top)
    costs += _line(" ".join(place(period.requests, period.cost) for period in periods), _BLUE)
    bottom = max(0.0, math.floor(20 * min(2 * task.target - 1, *(period.agreement for period in periods)) + 1e-9) / 20)
    title = "Agreement so far, with its 95% interval"
    agreements, place = _axes(_LEFT + _WIDTH + _GAP, title, task.requests, bottom, 1)
    band = [*(place(p.requests, p.high) for p in periods), *(place(p.requests, p.low) for p in reversed(periods))]
    agreements += f'<polygon points="{" ".join(band)}" fill="{_BLUE}" opacity=".15"/>'
    agreements += _line(f"{place(0, task.target)} {place(task.requests, task.target)}", _ORANGE, "5 4")
    agreements += _line(" ".join(place(period.requests, period.agreement) for period in periods), _BLUE)
    width, height = _LEFT + 2 * _WIDTH + _GAP + 24, _TOP + _HEIGHT + 42
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'style="max-width:100%" role="img" aria-label="Cost and agreement over time" font-family="sans-serif" '
        f'font-size="12" text-anchor="middle" fill="{_GREY}">{costs}{agreements}</svg>'
    )


def _axes(left: int, title: str, requests: int, low: float, high: float) -> tuple[str, Callable[[int, float], str]]:
    """A panel's title and grid, and where a point lies in it."""

    def place(request: int, value: float) -> str:
        height = (max(value, low) - low) / (high - low)
        return f"{left + _WIDTH * request / requests:.1f},{_TOP + _HEIGHT * (1 - height):.1f}"

    marks = f'<text x="{left}" y="16" text-anchor="start" font-weight="bold">{title}</text>'
    for tick in range(6):
        y = _TOP + _HEIGHT * (1 - tick / 5)
        marks += f'<path d="M{left} {y:.0f}h{_WIDTH}" stroke="{_GREY}" opacity=".25"/>'
        marks += f'<text x="{left - 6}" y="{y + 4:.0f}" text-anchor="end">{low + (high - low) * tick / 5:.0%}</text>'
    unit = 10 ** max(0, len(str(requests)) - 2)
    step = next(unit * times for times in (1, 2, 5, 10, 20) if requests <= 5 * unit * times)
    for request in range(0, requests + 1, step):
        marks += f'<text x="{left + _WIDTH * request / requests:.0f}" y="{_TOP + _HEIGHT + 16}">{request:,}</text>'
    return marks + f'<text x="{left + _WIDTH // 2}" y="{_TOP + _HEIGHT + 36}">Requests</text>', place


def _line(points: str, colour: str, dashes: str = "none") -> str:
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"/>'
