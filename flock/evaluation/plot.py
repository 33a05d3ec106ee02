"""Coverage against error, as SVG that takes the colour of the text around it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape

from flock.display.text import harmless

_LEFT, _TOP, _WIDTH, _HEIGHT = 56, 28, 400, 200
_COLOURS = ("#2f7ed8", "#e07b00")
_SCALES = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0)
_MOST_POINTS = 400


def coverage_plot(curves: Mapping[str, Sequence[tuple[float, float, float]]]) -> str:
    """Each curve's points are a threshold, a coverage and an error."""
    if not (errors := [error for curve in curves.values() for *_, error in curve]):
        return ""
    top, bottom = next(scale for scale in _SCALES if scale >= max(errors)), _TOP + _HEIGHT
    marks = []
    for tick in range(6):
        x, y = _LEFT + _WIDTH * tick / 5, bottom - _HEIGHT * tick / 5
        marks += [
            f'<path d="M{_LEFT} {y}h{_WIDTH}M{x} {_TOP}v{_HEIGHT}" stroke="currentColor" opacity=".15"/>',
            f'<text x="{x}" y="{bottom + 16}">{tick * 20}%</text>',
            f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{top * tick * 20:g}%</text>',
        ]
    for index, ((name, curve), colour) in enumerate(zip(curves.items(), _COLOURS, strict=False)):
        line, dots = [], []
        for threshold, coverage, error in curve[:: -(len(curve) // _MOST_POINTS + 1)]:
            x, y = round(_LEFT + _WIDTH * coverage, 1), round(bottom - _HEIGHT * error / top, 1)
            about = f"Threshold {threshold:g}: {coverage:.1%} routed, {error:.1%} wrong"
            line.append(f"{x},{y}")
            dots.append(f'<circle cx="{x}" cy="{y}" r="2" fill="{colour}"><title>{about}</title></circle>')
        legend = f'<text x="{_LEFT + 80 * index}" y="16" text-anchor="start" fill="{colour}">'
        marks += [
            f'<polyline points="{" ".join(line)}" fill="none" stroke="{colour}" stroke-width="1.5"/>',
            *dots,
            f"{legend}{escape(harmless(name))}</text>",
        ]
    width, height = _LEFT + _WIDTH + 24, bottom + 40
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'role="img" aria-label="Coverage against error" font-family="sans-serif" font-size="12" text-anchor="middle" '
        f'fill="currentColor">{"".join(marks)}<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 34}">Rows routed</text>'
        f'<text transform="translate(12 {_TOP + _HEIGHT / 2}) rotate(-90)">Wrong among those</text></svg>'
    )
