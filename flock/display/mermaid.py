"""The check's graph as a Mermaid flowchart."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from flock.extend import Analysis, ChildCall

_NOT_PLAIN = re.compile(r"[^\w .,'?!/=+-]")


def mermaid(analysis: Analysis) -> str:
    """Solid arrows are hand-offs; a dotted one leads to a box of the agents that a step calls."""
    numbers = itertools.count()
    start, _, lines = _draw(analysis, numbers, {})
    lines += _exposures(analysis, numbers, lines)
    return "\n".join(["flowchart TD", *_indented([f'begin(["start"]) --> {start}', *lines])])


def _exposures(analysis: Analysis, numbers: Iterator[int], drawn: list[str]) -> list[str]:
    """Sources and the acting tools that they reach, with the agents in between, all in red."""
    boxes = {label: id for id, label in re.findall(r'(?m)^ *(n\d+)\[(".*")\]$', "\n".join(drawn))}
    ends: dict[str, str] = {}
    lines, exposed = list[str](), dict[str, None]()

    def end(label: str) -> str:
        if label not in ends:
            ends[label] = f"n{next(numbers)}"
            lines.append(f"{ends[label]}[/{_quoted(label)}/]")
        return ends[label]

    for exposure in analysis.report.exposures:
        path = [boxes[label] for label in map(_quoted, exposure.path) if label in boxes]
        lines += [f"{end(f'untrusted {exposure.source}')} ==> {first}" for first in path[:1]]
        lines += [f"{last} ==> {end(f'acts {exposure.tool}')}" for last in path[-1:] if exposure.tool]
        exposed |= dict.fromkeys(path)
    red = ["classDef exposed stroke:#c00,stroke-width:3px", f"class {','.join([*ends.values(), *exposed])} exposed"]
    return [*dict.fromkeys(lines), *red] if lines else []


def _draw(
    analysis: Analysis, numbers: Iterator[int], callers: dict[object, str], is_branch: bool = False
) -> tuple[str, list[str], list[str]]:
    """The first agent's id, those of a branch's last agents, and the lines. Ids are numbers, so no name is syntax."""
    graph = analysis.graph
    ids = {name: f"n{next(numbers)}" for name in graph.nodes}
    others: dict[str, str] = {}
    lasts: list[str] = []
    lines = [f"{ids[name]}[{_quoted(name)}]" for name in graph.nodes]

    def other(label: str) -> str:
        if label not in others:
            others[label] = f"n{next(numbers)}"
            lines.append(f"{others[label]}([{_quoted(label)}])")
        return others[label]

    for name, node in graph.nodes.items():
        above = callers | {node.agent: ids[name]}
        joined: list[str] = []
        for call, child in analysis.children[node]:
            if child is None:
                target = above[call.start]
            elif child in analysis.branches(node):
                target, ends, inner = _draw(child, numbers, above, is_branch=True)
                lines += [*inner, f"{ids[name]} --> {target}"]
                joined += ends
                continue
            else:
                target, _, inner = _draw(child, numbers, above)
                lines += [f"subgraph n{next(numbers)} [{_quoted(f'inside {name}')}]", *_indented(inner), "end"]
            lines.append(f"{ids[name]} -.->|{_quoted(how_often(call))}| {target}")
        for route in node.routing.routes:
            finishes = route.outcome in ("abstain", "finish")
            if is_branch and finishes:
                lasts += joined or [ids[name]]
                continue
            if route.outcome == "next":
                target = ids.get(route.target) or other(f"missing agent {route.target}")
            else:
                target = other("finished" if finishes else route.outcome)
            arrow = f"-->|{_quoted(route.label)}|" if route.label else "-->"
            lines += [f"{source} {arrow} {target}" for source in joined or [ids[name]]]
        if not node.routing.routes_known:
            unknown = other("undeclared targets")
            lines.append(f"{ids[name]} -.-> {unknown}")
    return ids[graph.start], list(dict.fromkeys(lasts)), lines


def how_often(call: ChildCall) -> str:
    if call.max_times is None:
        return "any number of times"
    return "calls" if call.max_times == 1 else f"up to {call.max_times:,} times"


def _quoted(text: str) -> str:
    return '"' + _NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", text) + '"'


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
