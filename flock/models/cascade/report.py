"""What cascades have saved, and how often they changed the answer."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flock.errors import nearest
from flock.extend import Store
from flock.models.cascade.log import TASKS, entries
from flock.models.cascade.outcome import Outcome, cost_line, total_cost

_Z = 1.96
_POINTS = 40
_SHORTEST_PERIOD = 50
_MOST_DIFFERENCES = 1000


@dataclass(frozen=True, slots=True)
class Difference:
    """An audit in which a stage that was sure gave another answer than the reference."""

    text: str
    stage: str
    answer: Mapping[str, Any]
    reference: Mapping[str, Any]
    run_id: str
    step: str


@dataclass(frozen=True, slots=True)
class Period:
    """A stretch of a task's requests."""

    requests: int
    """How many the task had had by its end."""
    cost: float
    """Its cost as a share of the reference's alone; without prices, the share of requests that asked the reference."""
    agreement: float
    """This and its interval cover all requests until then."""
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class TaskSavings:
    """What a cascade did for one agent, router or judge."""

    name: str
    requests: int
    shares: Mapping[str, float]
    """The share of the requests that each stage answered. An audited one counts as the reference's."""
    audits: int
    reference_calls: int
    cost: float | None
    """All the dollars spent, on audits and judges too; None if a model has no price."""
    reference_cost: float | None
    """What the reference alone would have cost. Where it was not asked, that is estimated from the prompt's size."""
    target: float
    agreement: float
    """The estimated share of replies that were the reference's, among those that could be compared."""
    interval: tuple[float, float]
    """At 95% confidence."""
    not_compared: Mapping[str, int]
    """The number of requests for each reason."""
    unusable: Mapping[str, int]
    """For each stage, its errors, refusals and invalid replies."""
    versions: int
    """How many rendered instructions, schemas or lists of stages it has had. Each was learnt by itself."""
    differences: Sequence[Difference] = field(repr=False)
    """The latest 1,000, oldest first."""
    periods: Sequence[Period] = field(repr=False)

    @property
    def saved(self) -> float:
        """The share of the reference's cost that was saved; without prices, the share of its calls."""
        if self.cost is None or not self.reference_cost:
            return 1 - self.reference_calls / self.requests
        return 1 - self.cost / self.reference_cost

    def svg(self) -> str:
        """A figure of its cost and agreement over time."""
        from flock.models.cascade.plot import savings_svg

        return savings_svg(self)

    def __str__(self) -> str:
        money = "of the reference's calls"
        if self.cost is not None and self.reference_cost:
            money = f"(${self.cost:,.4f} against ${self.reference_cost:,.4f} for the reference alone)"
        low, high = self.interval
        lines = [
            f"{self.name}: {self.requests:,} request(s), {self.saved:.1%} saved {money}",
            "answered by " + ", ".join(f"{stage} {share:.1%}" for stage, share in self.shares.items()),
            f"agreement {self.agreement:.1%} ({low:.1%} to {high:.1%}), asked for {self.target:.1%}; "
            f"{self.audits:,} audit(s), {len(self.differences):,} differing answer(s) kept",
            *(f"{count:,} not compared: {why}" for why, count in self.not_compared.items()),
            *(f"{count:,} unusable from {stage}" for stage, count in self.unusable.items()),
            *([f"{self.versions:,} versions, each learnt by itself"] if self.versions > 1 else []),
        ]
        return "\n  ".join(lines)


@dataclass(frozen=True, slots=True)
class Savings:
    """A cascade's report: one `TaskSavings` for each task, which can be looked up by its name."""

    tasks: Sequence[TaskSavings]

    def __iter__(self) -> Iterator[TaskSavings]:
        return iter(self.tasks)

    def __len__(self) -> int:
        return len(self.tasks)

    def __getitem__(self, name: str) -> TaskSavings:
        by_name = {task.name: task for task in self.tasks}
        if name not in by_name:
            raise KeyError(f"There is no task {name!r}. {nearest(str(name), by_name)}")
        return by_name[name]

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.tasks)) or "No cascade has been asked yet."

    def _repr_html_(self) -> str:
        from flock.models.cascade.plot import savings_html

        return savings_html(self)


@dataclass
class _Log:
    """The entries of all the versions of a task."""

    versions: list[dict[str, Any]] = field(default_factory=list)
    outcomes: list[tuple[Outcome, Sequence[str], float | None]] = field(default_factory=list)
    """Each with the names of its stages, and the reference's cost for it."""
    differences: list[Difference] = field(default_factory=list)


async def read_savings(stores: Sequence[Store], cascade: str | None = None) -> Savings:
    """Of every task in the stores, or of those that the cascade with this fingerprint has had."""
    logs = defaultdict[str, _Log](_Log)
    for store in stores:
        for _, id, version in await store.read(TASKS):
            if cascade in (None, version["cascade"]):
                await _read_version(store, id, version, logs[version["name"]])
    return Savings([_task_savings(name, log) for name, log in sorted(logs.items()) if log.outcomes])


async def _read_version(store: Store, id: str, version: dict[str, Any], log: _Log) -> None:
    outcomes = []
    stages = version["stages"]
    async for entry in entries(store, id):
        if "outcome" in entry:
            outcomes.append(Outcome.of(entry["outcome"]))
        elif "differed" in (seen := entry.get("example", ())):
            stage, answer = seen["differed"]
            log.differences.append(
                Difference(seen["text"], stages[stage], answer, seen["answer"], seen["run"], seen["step"])
            )
    line = cost_line(outcomes)
    for outcome in outcomes:
        estimate = line and max(0.0, line[0] + line[1] * outcome.size)
        log.outcomes.append((outcome, stages, outcome.reference_cost if outcome.asked_reference else estimate))
    log.versions.append(version)


def _task_savings(name: str, log: _Log) -> TaskSavings:
    rows = sorted(log.outcomes, key=lambda row: row[0].time)
    outcomes = [outcome for outcome, _, _ in rows]
    answered = Counter({stage: 0 for version in log.versions for stage in version["stages"]})
    answered.update(stages[outcome.answered_by] for outcome, stages, _ in rows)
    unusable = (stages[at] for o, stages, _ in rows for at, trial in enumerate(o.trials) if trial and not trial.signal)
    costs = [outcome.cost for outcome in outcomes]
    alone = [cost for _, _, cost in rows]
    periods = list(_periods(outcomes, costs, alone))
    return TaskSavings(
        name=name,
        requests=len(rows),
        shares={stage: count / len(rows) for stage, count in answered.items()},
        audits=sum(outcome.audited for outcome in outcomes),
        reference_calls=sum(outcome.asked_reference for outcome in outcomes),
        cost=total_cost(costs),
        reference_cost=total_cost(alone),
        target=log.versions[-1]["agreement"],
        agreement=periods[-1].agreement,
        interval=(periods[-1].low, periods[-1].high),
        not_compared=dict(Counter(outcome.left_out for outcome in outcomes if outcome.left_out)),
        unusable=dict(Counter(unusable)),
        versions=len(log.versions),
        differences=log.differences[-_MOST_DIFFERENCES:],
        periods=periods,
    )


def _periods(outcomes: list[Outcome], costs: list[float | None], alone: list[float | None]) -> Iterator[Period]:
    count = max(1, min(_POINTS, len(outcomes) // _SHORTEST_PERIOD))
    estimate = _Estimate()
    for number in range(count):
        part = slice(len(outcomes) * number // count, len(outcomes) * (number + 1) // count)
        for outcome in outcomes[part]:
            estimate.add(outcome)
        spent = total_cost(costs[part])
        reference = total_cost(alone[part])
        calls = sum(outcome.asked_reference for outcome in outcomes[part]) / len(outcomes[part])
        yield Period(part.stop, spent / reference if spent is not None and reference else calls, *estimate.agreement())


class _Estimate:
    """The doubly robust estimate of how many replies differed, which is unbiased even if every risk is wrong.

    An unaudited reply counts as its risk, and each audit corrects the risks of the replies that it stands for.
    """

    def __init__(self) -> None:
        self._requests = 0
        self._differences = self._expected_variance = self._seen_variance = 0.0

    def add(self, outcome: Outcome) -> None:
        self._requests += not outcome.left_out
        if outcome.left_out or outcome.trusted is None or not (trial := outcome.trials[outcome.trusted]):
            return
        others = (1 - outcome.audit_chance) / outcome.audit_chance
        self._expected_variance += trial.risk * (1 - trial.risk) * others
        if outcome.audited:
            error = bool(trial.differs) - trial.risk
            self._differences += others * error
            self._seen_variance += others * (others + 1) * error**2
        else:
            self._differences += trial.risk

    def agreement(self) -> tuple[float, float, float]:
        """With its interval. Few audits can show less variance than there is, and wrong risks can expect less."""
        reach = _Z * math.sqrt(max(self._expected_variance, self._seen_variance))
        differences = max(self._differences, 0)
        requests = max(self._requests, 1)
        middle, low, high = (min(max(1 - (differences + side) / requests, 0), 1) for side in (0, reach, -reach))
        return middle, low, high
