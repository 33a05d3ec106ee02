"""The built-in metrics. Each compares something in a run with one column of its row."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from flock.common.values import as_text
from flock.errors import InputError, WiringError
from flock.messages import ModelChoice
from flock.results import Result, Run, Step
from flock.tables import from_text

Custom = Callable[[Mapping[str, Any], Result], bool | float]
"""Scores a finished run, given its whole row, from 0 to 1."""
# Chinese, Japanese and Thai have no spaces, so each character counts as a word.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True, slots=True)
class OutputMetric:
    kind: str
    output: str
    column: str
    compare: Callable[[Any, Any], bool | float]
    label_type: Any = None
    """None if it is the output's own."""

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.output}" + (f"={self.column}" if self.column != self.output else "")

    def found_in(self, run: Run) -> Any:
        """The latest value that any step gave it. Raises `KeyError` if none did."""
        for step in reversed(run.steps):
            for name in (self.output, self.output.removeprefix(f"{step.agent}.")):
                if name in step.outputs:
                    return step.outputs[name]
        raise KeyError(self.output)


@dataclass(frozen=True, slots=True)
class RouteMetric:
    column: str
    at: str | None

    @property
    def name(self) -> str:
        return "route"

    def step_in(self, run: Run | None) -> Step | None:
        return next((step for step in run.steps if step.agent == self.at), None) if run else None


@dataclass(frozen=True, slots=True)
class JudgedMetric:
    name: str
    """The sentence."""
    model: ModelChoice


Metric = OutputMetric | RouteMetric | JudgedMetric | str | Custom


def judge(sentence: str, *, model: ModelChoice = None) -> JudgedMetric:
    """Whether a model finds the sentence true of the outputs, given the whole row. By default it is the flock's."""
    return JudgedMetric(sentence, model)


def route(column: str = "route", *, at: str | None = None) -> RouteMetric:
    """Whether agent `at` first handed off to the agent in `column`. By default, the first agent with a choice."""
    return RouteMetric(column, at)


def exact(output: str, column: str | None = None) -> OutputMetric:
    """Whether the output equals the label. Text is compared without its letter case and spacing."""
    return OutputMetric("exact", output, column or output, _equal)


def contains(output: str, column: str | None = None) -> OutputMetric:
    """Whether the label's text is in the output, in any letter case."""
    return OutputMetric("contains", output, column or output, lambda got, label: _plain(label) in _plain(got), str)


def overlap(output: str, column: str | None = None) -> OutputMetric:
    """The F1 score of the words that the output and the label share."""
    return OutputMetric("overlap", output, column or output, _shared_words, str)


def close(output: str, column: str | None = None, *, relative: float = 0.01, absolute: float = 0) -> OutputMetric:
    """Whether a number is within either tolerance of the label."""
    if not (relative >= 0 and absolute >= 0):
        raise WiringError(f"The tolerances of close are 0 or more, not relative={relative} and absolute={absolute}.")

    def is_close(got: Any, label: float) -> bool:
        try:
            return math.isclose(float(got), label, rel_tol=relative, abs_tol=absolute)
        except (TypeError, ValueError):
            return False

    return OutputMetric("close", output, column or output, is_close, float)


def name_of_metric(metric: Metric) -> str:
    if isinstance(metric, OutputMetric | RouteMetric | JudgedMetric):
        return metric.name
    return str(getattr(metric, "__name__", type(metric).__name__))


def _plain(value: Any) -> str:
    """A list gives its items' own text, since JSON's escapes would change their words."""
    if value is None or isinstance(value, list | tuple):
        return " ".join(map(_plain, value or ()))
    return " ".join(unicodedata.normalize("NFC", as_text(value)).casefold().split())


def _equal(got: Any, label: Any) -> bool:
    if isinstance(got, str):
        return label is not None and _plain(got) == _plain(label)
    if isinstance(label, str) and got is not None:  # An untyped output's label is still the file's text.
        with suppress(InputError):
            label = from_text(label, float if type(got) is int else type(got))
    if isinstance(got, list) and isinstance(label, list):
        return len(got) == len(label) and all(map(_equal, got, label))
    return bool(got == label)


def _words(value: Any) -> Counter[str]:
    """Not by `\\w`, which would cut words at the vowel signs of Hindi or Arabic."""
    text = "".join(sign if unicodedata.category(sign)[0] in "LMN" else " " for sign in _plain(value))
    return Counter(_UNSPACED.sub(r" \g<0> ", text).split())


def _shared_words(got: Any, label: str) -> float:
    said = _words(got)
    wanted = _words(label)
    return 2 * (said & wanted).total() / (said.total() + wanted.total()) if said or wanted else _equal(got, label)
