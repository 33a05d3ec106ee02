"""What happened in the world, and what each person was shown and said. It outlives every process."""

from collections import Counter
from types import SimpleNamespace


class Ledger:
    def __init__(self):
        self.entries = []

    def add(self, kind, job, **facts):
        self.entries.append(entry := SimpleNamespace(kind=kind, job=job, at=len(self.entries), **facts))
        return entry

    def of(self, job, *kinds):
        return [entry for entry in self.entries if entry.kind in kinds and job in (None, entry.job)]

    def counts(self):
        """How often each kind of thing happened, which shows that the simulation reaches it."""
        details = {"trouble": "trouble", "outcome": "status"}
        return Counter(
            f"{entry.kind} {getattr(entry, details[entry.kind])}" if entry.kind in details else entry.kind
            for entry in self.entries
        )

    def story(self):
        for entry in self.entries:
            if entry.kind not in ("prompt", "program"):
                facts = {name: value for name, value in vars(entry).items() if name not in ("kind", "job", "at")}
                yield f"{entry.job.id} {entry.kind} {facts}"[:400]
