"""The steps that most need a person's look, and people's corrections as labelled rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from flock.journal.browser import Browser
from flock.journal.outline import corrections_in
from flock.journal.records import Body
from flock.journal.rows import find_run, parse
from flock.models.cascade.log import space_of
from flock.models.cascade.shape import ROUTE, WHOLE

LATEST_DECISIONS, _LATEST_AUDITS = 5_000, 1_000


class Doubt(NamedTuple):
    """A step in the queue."""

    run_id: str
    address: str
    why: str
    """`unsure`, `audit`, or `decision` for any other that a model or examples made."""
    answers: tuple[Mapping[str, Any], ...] = ()
    """Of a failed audit of outputs: the reference's, and the cheaper stage's."""


class Label(NamedTuple):
    """What one file of rows is about. An evaluation has one start, and needs each of its labels in every row."""

    start: str
    agent: str
    output: str
    """Empty for the agent's route."""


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
        once: dict[tuple[str, str, bool], Doubt] = {}
        for _, doubt in ranked:  # A step may be in doubt both for its route and for its outputs.
            said = self.corrections.get(doubt[:2])
            if not (said and (said.outputs if doubt.answers else said.route)):
                once.setdefault((doubt.run_id, doubt.address, bool(doubt.answers)), doubt)
        return list(once.values())

    def labels(self) -> Counter[Label]:
        """How many rows each has."""
        return Counter(label for label, _, _ in self._labelled())

    def rows(self, label: Label) -> Iterator[dict[str, Any]]:
        """Each corrected run's input with its label, as `flockctl eval` reads them."""
        column = f"{label.agent}.{label.output}" if label.output else "route"
        for own, run_id, right in self._labelled():
            if own == label:
                yield {**self._browser.outline(run_id).input, column: right}

    def _labelled(self) -> Iterator[tuple[Label, str, Any]]:
        """An evaluation starts from a run's input, and scores an agent's first route and its last outputs."""
        top = "SELECT address, body FROM records WHERE run = ? AND kind = 'step' AND address NOT LIKE '%/%'"
        for (run_id, address), correction in self.corrections.items():
            if "/" not in address and not (row := find_run(self._database, run_id)).forked_from:
                steps = self._database.query(f"{top} ORDER BY rowid", row.number)
                agents = {at: parse(self._database, text, {"agent"})["agent"] for at, text in steps}
                visits = [at for at, agent in agents.items() if agent == agents[address]]
                right = {"": correction.route} if correction.route and address == visits[0] else {}
                for output, value in (right | (correction.outputs if address == visits[-1] else {})).items():
                    yield Label(row.start, agents[address], output), run_id, value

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
            if "differed" in seen and (doubt := self._audit(seen)):
                yield -1, doubt

    def _audit(self, seen: Body) -> Doubt | None:
        """None if its step is gone, or if it was of a judge, whose verdict is no output of the step."""
        is_route = ROUTE in seen["answer"]
        address = (is_route and seen["step"].rpartition("/router:")[0]) or seen["step"]
        step = f"SELECT body {self._of_flock} AND id = ? AND kind = 'step' AND address = ?"
        for (text,) in self._database.query(step, self._flock, seen["run"], address):
            if is_route:
                return Doubt(seen["run"], address, "audit")
            names = parse(self._database, text, {"out"})["out"].keys()
            answers: tuple[Body, ...] = (seen["answer"], seen["differed"][1])
            if len(names) == 1 and seen["answer"].keys() == {WHOLE}:  # Plain text has no field of its own.
                answers = tuple(dict.fromkeys(names, answer[WHOLE]) for answer in answers)
            if answers[0].keys() <= names:
                return Doubt(seen["run"], address, "audit", answers)
        return None
