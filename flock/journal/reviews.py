"""The steps that most need a person's look, and people's corrections as labelled rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from flock.journal.browser import Browser
from flock.journal.outline import Correction, corrections_in
from flock.journal.records import Body
from flock.journal.rows import find_run, parse
from flock.models.cascade.log import space_of
from flock.models.cascade.shape import ROUTE

LATEST_DECISIONS, _LATEST_AUDITS = 5_000, 1_000


class Doubt(NamedTuple):
    """A step in the queue."""

    run_id: str
    address: str
    why: str
    """`unsure`, `audit`, or `decision` for any other that a model or examples made."""
    answers: tuple[Mapping[str, Any], ...] = ()
    """Of a failed audit of outputs: the reference's, and the cheaper stage's."""


class Reviews:
    """One flock's corrections, and what still awaits one."""

    def __init__(self, browser: Browser, flock: str) -> None:
        self._browser, self._database, self._flock = browser, browser.database, flock
        self._of_flock = "FROM records JOIN runs ON run = number WHERE flock = ?"
        said, bodies = f"SELECT id, body {self._of_flock} AND kind = 'correction'", defaultdict[str, list[Body]](list)
        for run_id, text in self._database.query(f"{said} ORDER BY records.rowid", flock):
            bodies[run_id].append(parse(self._database, text, {"step", "agent"}))
        self.corrections = {(id, at): one for id in bodies for at, one in corrections_in(bodies[id]).items()}

    def queue(self) -> list[Doubt]:
        """Unsure decisions, then failed audits, then other decisions from the least confident up."""
        ranked = sorted([*self._audits(), *self._decisions()], key=lambda pair: pair[0])
        once = {doubt[:2]: doubt for _, doubt in reversed(ranked)}
        return [doubt for _, doubt in ranked if once[doubt[:2]] is doubt and doubt[:2] not in self.corrections]

    def labels(self) -> Counter[tuple[str, str]]:
        """How many rows `rows` has for each agent's `route` and its `outputs`."""
        return Counter((agent, kind) for _, _, agent, kind, _ in self._labelled())

    def rows(self, agent: str, kind: str) -> Iterator[dict[str, Any]]:
        """Each corrected run's input with its label, as `flockctl eval` reads them."""
        for run_id, address, *subject, correction in self._labelled():
            if subject == [agent, kind]:
                outline = self._browser.outline(run_id)
                outputs = {**outline.steps[address].outputs, **correction.outputs}
                labels = {f"{agent}.{name}": value for name, value in outputs.items()}
                yield {**outline.input, **({"route": correction.route} if kind == "route" else labels)}

    def _labelled(self) -> Iterator[tuple[str, str, str, str, Correction]]:
        """An evaluation starts from a run's input, and scores an agent's first route and its last outputs."""
        top = "SELECT address, body FROM records WHERE run = ? AND kind = 'step' AND address NOT LIKE '%/%'"
        for (run_id, address), correction in self.corrections.items():
            if "/" not in address and not (row := find_run(self._database, run_id)).forked_from:
                steps = self._database.query(f"{top} ORDER BY rowid", row.number)
                agents = {at: parse(self._database, text, {"agent"})["agent"] for at, text in steps}
                visits = [at for at, agent in agents.items() if agent == agents[address]]
                if correction.route and address == visits[0]:
                    yield run_id, address, agents[address], "route", correction
                if correction.outputs and address == visits[-1]:
                    yield run_id, address, agents[address], "outputs", correction

    def _decisions(self) -> Iterator[tuple[float, Doubt]]:
        marks = " OR ".join(f"body LIKE '%{mark}%'" for mark in ('"confidence":', '"decided_by":', '"unsure"'))
        steps = f"SELECT id, address, body {self._of_flock} AND kind = 'step' AND copied = 0 AND ({marks})"
        latest = f"{steps} ORDER BY records.rowid DESC LIMIT {LATEST_DECISIONS}"
        for run_id, address, text in self._database.query(latest, self._flock):
            to = parse(self._database, text, {"to"})["to"]
            confidence = to["confidence"] if isinstance(to.get("confidence"), int | float) else None
            # A router that falls back has a confidence, but nobody chose that agent.
            is_fallback = confidence is not None and to.get("next_agent") and not to.get("decided_by")
            if to.get("outcome") == "unsure" or is_fallback:
                yield (confidence or 0) - 3, Doubt(run_id, address, "unsure")
            elif confidence is not None or to.get("decided_by"):
                yield 1 if confidence is None else confidence, Doubt(run_id, address, "decision")

    def _audits(self) -> Iterator[tuple[float, Doubt]]:
        """Read straight from the cascades' logs, since their report goes through every request."""
        failed = """SELECT value FROM state WHERE space LIKE ? AND value LIKE '%"differed":%' ORDER BY number DESC"""
        for (text,) in self._database.query(f"{failed} LIMIT {_LATEST_AUDITS}", space_of("%")):
            seen = parse(self._database, text).get("example", {})
            if "differed" not in seen:
                continue
            is_route = ROUTE in seen["answer"]
            address = (
                seen["step"].rpartition("/router:")[0] if is_route and "/router:" in seen["step"] else seen["step"]
            )
            is_kept = f"SELECT 1 {self._of_flock} AND id = ? AND kind = 'step' AND address = ?"
            if self._database.query(is_kept, self._flock, seen["run"], address):
                yield (
                    -1,
                    Doubt(seen["run"], address, "audit", () if is_route else (seen["answer"], seen["differed"][1])),
                )
