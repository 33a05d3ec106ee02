"""Figures about many runs: over time, by agent, by route, and failures by cause."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from flock.journal.browser import Browser
from flock.journal.rows import parse
from flock.messages import Usage

LATEST_RUNS, LATEST_RECORDS = 2_000, 20_000
"""Steps and calls are read one by one, so figures about them cover only so many."""
_MOST_PERIODS = 48
_LENGTHS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400)
_PARTICULARS = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")|\d+(?:[.,]\d+)*""")
_REFUSED = ("refused", "unreadable")
"""Runs that a guard refused, and rows that could not be run: no agent failed."""
_NAMING = ("Agent ", "In ", "column ", "router of ", "input ")


@dataclass(slots=True)
class Tally:
    """Some runs, or some steps."""

    count: int = 0
    failures: int = 0
    cost: float = 0
    unpriced: int = 0
    """How many have a cost that is unknown."""
    seconds: list[float] = field(default_factory=list)

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(getattr(self, name) + getattr(other, name) for name in self.__slots__))

    def spend(self, cost: float | None) -> None:
        self.cost += cost or 0
        self.unpriced += cost is None

    def latency(self, share: float = 0.5) -> float:
        """The time within which that share of them ended."""
        self.seconds.sort()
        return self.seconds[min(int(share * len(self.seconds)), len(self.seconds) - 1)] if self.seconds else 0


class OverTime(NamedTuple):
    total: Tally
    start: float
    length: int
    """Of one period, in seconds."""
    periods: list[Tally]


def over_time(browser: Browser, since: float = 0, **exact: str) -> OverTime:
    """Of all runs that started since then."""
    database, (where, values) = browser.database, browser.where(None, **exact)
    where, values, uncounted = f"{where} AND created >= ?", [*values, since], "(calls IS NULL OR status = 'running')"
    columns = f"number, created, {browser.status_sql()}, seconds, CASE WHEN {uncounted} THEN 0 ELSE cost END"
    rows = database.query(f"SELECT {columns} FROM runs WHERE {where}", *values)
    calls = "SELECT run, body FROM records WHERE kind = 'model' AND copied = 0 AND run IN"
    spent = defaultdict[int, Usage](Usage)
    for number, body in database.query(f"{calls} (SELECT number FROM runs WHERE {where} AND {uncounted})", *values):
        spent[number] += Usage(*parse(database, body, {"usage"})["usage"])
    first, last = min(times := [row[1] for row in rows] or [0]), max(times)
    length = next((length for length in _LENGTHS if last - first < length * _MOST_PERIODS), _LENGTHS[-1])
    start = first // length * length
    periods = [Tally() for _ in range(int((last - start) // length) + 1)]
    for number, created, status, seconds, cost in rows:
        period = periods[int((created - start) // length)]
        period.count += 1
        period.failures += status == "failed"
        period.spend(spent[number].cost if number in spent else cost)
        if seconds is not None:
            period.seconds.append(seconds)
    return OverTime(sum(periods, Tally()), start, length, periods)


class ByAgent(NamedTuple):
    runs: int
    """How many this covers."""
    agents: dict[str, Tally]
    routes: dict[str, Counter[str]]


def by_agent(browser: Browser, since: float = 0, **exact: str) -> ByAgent:
    """Of the latest runs. A call counts for the agent that made it, and a failed run for the one that it stopped at."""
    database, (where, values) = browser.database, browser.where(None, **exact)
    latest = f"FROM runs WHERE {where} AND created >= ? ORDER BY number DESC LIMIT {LATEST_RUNS}"
    kinds = f"kind IN ('step', 'model') AND run IN (SELECT number {latest})"
    newest = f"SELECT run, kind, address, copied, body FROM records WHERE {kinds} ORDER BY run DESC, rowid DESC"
    records = database.query(f"{newest} LIMIT {LATEST_RECORDS}", *values, since)
    oldest = records[-1][0] if len(records) == LATEST_RECORDS else 0
    has_failed = f"{browser.status_sql()} = 'failed' AND status NOT IN {_REFUSED}"
    runs = database.query(f"SELECT number, start, {has_failed} {latest}", *values, since)
    stands_at = {number: start for number, start, _ in runs if number >= oldest}
    agents, routes = defaultdict[str, Tally](Tally), defaultdict[str, Counter[str]](Counter)
    names, has_steps = dict[tuple[int, str], str](), set[int]()
    for run, kind, address, copied, text in records:  # A step's record comes before those of its calls here.
        body: dict[str, Any] = parse(database, text, {"agent", "to", "s"} if kind == "step" else {"usage"})
        if kind == "step" and "/" not in address and run not in has_steps:
            has_steps.add(run)
            stands_at[run] = body["to"].get("next_agent") or body["agent"]
        if copied:
            continue
        if kind == "step":
            names[run, address], tally = body["agent"], agents[body["agent"]]
            tally.count, tally.failures = tally.count + 1, tally.failures + bool(body.get("error"))
            tally.seconds.append(body["s"])
            outcome = body["to"].get("outcome", "finish").replace("finish", "end")
            routes[body["agent"]][body["to"].get("next_agent") or outcome] += 1
        else:
            while (address := address.rpartition("/")[0]) and (run, address) not in names:
                pass
            agents[names.get((run, address)) or stands_at.get(run, "")].spend(Usage(*body["usage"]).cost)
    for number, _, is_failed in runs:
        if is_failed and number in stands_at:
            agents[stands_at[number]].count += 1
            agents[stands_at[number]].failures += 1
    return ByAgent(len(stands_at), dict(agents), dict(routes))


class Failed(NamedTuple):
    run_id: str
    line: int | None
    error: str


def failures_by_cause(browser: Browser, **exact: str) -> list[tuple[bool, list[Failed]]]:
    """Commonest first, each after whether its rows were refused. Errors that differ only in values are one cause."""
    where, values = browser.where("failed", **exact)
    failed = f"SELECT id, line, coalesce(error, 'Its process died.'), status FROM runs WHERE {where}"
    causes = defaultdict[tuple[bool, str], list[Failed]](list)
    for run_id, line, error, status in browser.database.query(f"{failed} ORDER BY line, number", *values):
        cause = _PARTICULARS.sub(_unless_a_name, error[:300])
        causes[status in _REFUSED, cause].append(Failed(run_id, line, error))
    return sorted(((is_refused, rows) for (is_refused, _), rows in causes.items()), key=lambda cause: -len(cause[1]))


def _unless_a_name(found: re.Match[str]) -> str:
    return found[0] if found.string.endswith(_NAMING, 0, found.start()) else ""
