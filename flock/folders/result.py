"""What a flow did."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from flock.folders.plan import Plan
from flock.messages import Usage

_INPUTS = {
    "orchestrator": "the prompt changed",
    "planner": "the sample changed",
    "worker": "new or edited",
    "reducer": "its notes changed",
}


@dataclass(frozen=True, slots=True)
class Turn:
    """A piece of work for the model, and whether the step cache had it."""

    role: str
    subject: str
    reused: bool
    changed: tuple[str, ...]

    @property
    def why(self) -> str:
        if self.changed == ("inputs",):
            return _INPUTS[self.role]
        return "new" if "new" in self.changed else f"changed: {', '.join(self.changed)}"


@dataclass(repr=False)
class FlowResult:
    """What one run of a folder flow did."""

    plan: Plan = field(init=False)
    answer: str = ""
    calls: Counter[str] = field(default_factory=Counter)
    """The model calls made, by role."""
    reused_calls: int = 0
    """Those that a first run would have made as well."""
    usage: Usage = field(default_factory=Usage)
    files: int = 0
    changed: dict[str, str] = field(default_factory=dict)
    """The files that were not up to date, and why."""
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    """The files that gave no result, and why."""
    warnings: list[str] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    seconds: float = 0.0

    def __repr__(self) -> str:
        return f"FlowResult({self.answer!r}, calls={dict(self.calls)}, failures={self.failures})"
