"""The results as an SVG chart: bars from zero on a linear scale, each framework at its fastest setting."""

from html import escape

from .plan import ROWS
from .tables import comparable, hardware, middle, ratio, title

_PANELS = ["w5", "w4", "w1", "w3_long"]
_WIDTH, _LABEL, _BAR, _LINE = 440, 190, 185, 20
# The chart has a background of its own, so it is legible whichever theme the page around it has.
_STYLE = """
svg { font: 12px system-ui, sans-serif; --paper: #fff; --ink: #1f2328; --bar: #a4adb8; --own: #0969da }
@media (prefers-color-scheme: dark) { svg { --paper: #0d1117; --ink: #e6edf3; --bar: #59636e; --own: #4493f8 } }
text { fill: var(--ink) } rect { fill: var(--bar) } rect.own { fill: var(--own) } rect.paper { fill: var(--paper) }
text.own, .title { font-weight: 600 } .title { font-size: 13px } .note { opacity: .75 }
"""


def svg(results):
    cases = comparable(results)
    panels = [_panel(key, cases[key]) for key in _PANELS if key in cases]
    heading = "CPU time as a multiple of the same work with no framework. Shorter is better."
    parts, top = [_text(16, 26, heading, "title")], 60
    for pair in (panels[:2], panels[2:]):
        for column, (shapes, _) in enumerate(pair):
            parts.append(f'<g transform="translate({16 + column * _WIDTH} {top})">{shapes}</g>')
        top += max((height for _, height in pair), default=0)
    parts.append(_text(16, top, "Each peer at its fastest measured setting. Each panel has its own scale.", "note"))
    parts.append(_text(16, top + 16, f"Medians on {hardware(results)}.", "note"))
    size = f'width="{2 * _WIDTH + 16}" height="{top + 30}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {2 * _WIDTH + 16} {top + 30}" role="img">',
            f'<title>{heading}</title><style>{_STYLE}</style><rect class="paper" {size} rx="6"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _panel(key, case):
    best = {}
    for row in sorted(case["samples"], key=lambda row: middle(case, row)):
        best.setdefault(row if ROWS[row].adapter == "flock" else ROWS[row].adapter, row)
    longest = max(ratio(case, row) for row in best.values())
    failed = [row for row in case["failures"] if ROWS[row].adapter not in best]
    shapes, y = [_text(0, 0, title(key, case), "title")], 2
    for row in [*best.values(), *failed]:
        y += _LINE
        kind = "own" if ROWS[row].adapter == "flock" else ""
        shapes.append(_text(_LABEL - 8, y, ROWS[row].label, kind, anchor="end"))
        if row in failed:
            shapes.append(_text(_LABEL, y, case["failures"][row], "note"))
            continue
        times = ratio(case, row)
        width = _BAR * times / longest
        shapes.append(f'<rect class="{kind}" x="{_LABEL}" y="{y - 11}" width="{width:.1f}" height="14"/>')
        shapes.append(_text(_LABEL + width + 6, y, f"{times:.{1 if times < 10 else 0}f}×", kind))
    return "\n".join(shapes), y + 36


def _text(x, y, words, kind, anchor="start"):
    return f'<text class="{kind}" x="{x:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
