"""Kernel ridge regression over embeddings and wording.

Its leave-one-out scores have a closed form, so one fit holds every example out in turn, and none has to be
set aside for the threshold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from flock.routers.learned.wording import Wording

Array = NDArray[Any]

# Chosen on Banking77's training set, where results are flat around them.
_SHARPNESS, _RIDGE = 2.0, 0.1
_ROWS_AT_ONCE = 512


class Kernel:
    """How alike texts are to the examples: by their embeddings, and for `word_share` by their wording."""

    def __init__(self, examples: Sequence[str], word_share: float) -> None:
        self.examples, self.word_share = examples, word_share
        self._wording = Wording(examples) if word_share else None

    def overwrite(self, cosines: Array, texts: Sequence[str]) -> Array:
        """Turns the cosines of the texts' embeddings into the kernel, in place."""
        for at in range(0, len(texts), _ROWS_AT_ONCE):
            rows = cosines[at : at + _ROWS_AT_ONCE]
            if self._wording:
                rows += self.word_share * (self._wording.cosines(texts[at : at + _ROWS_AT_ONCE]) - rows)
            np.exp(_SHARPNESS * (rows - 1), out=rows)
        return cosines


def word_share_for(examples_a_route: float) -> float:
    """Wording misleads until a route has some 20 examples. This too was chosen on that training set."""
    return min(max(examples_a_route - 20, 0) / 400, 0.2)


@dataclass(frozen=True)
class Scores:
    """For each message, a score for each route, and the cosine to the nearest example."""

    by_route: Array
    nearest: Array

    @property
    def best(self) -> Array:
        return np.asarray(self.by_route.argmax(axis=1))

    @property
    def margin(self) -> Array:
        second, first = np.sort(self.by_route, axis=1)[:, -2:].T
        return np.asarray(first - second)

    @property
    def familiarity(self) -> Array:
        """Low for a message that is unlike every example, even if one route is clearly the least bad."""
        return np.asarray(self.by_route.max(axis=1) + self.nearest)


def fit(vectors: Array, labels: Array, kernel: Kernel) -> tuple[Array, Scores]:
    """The weights, and the scores that each example gets from a fit to all the others."""
    matrix = vectors @ vectors.T
    np.fill_diagonal(matrix, -1)
    nearest = matrix.max(axis=1)
    # In place, because this matrix is most of the memory. It is symmetric, so its transpose spares LAPACK a copy.
    np.fill_diagonal(kernel.overwrite(matrix, kernel.examples), 1 + _RIDGE)
    factor, _ = lapack.spotrf(matrix.T, lower=True, overwrite_a=True)
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    weights, _ = lapack.spotrs(factor, targets, lower=True)
    inverse, _ = lapack.spotri(factor, lower=True, overwrite_c=True)
    return weights, Scores(targets - weights / inverse.diagonal()[:, None], nearest)


def score(cosines: Array, texts: Sequence[str], weights: Array, kernel: Kernel) -> Scores:
    return Scores(kernel.overwrite(cosines.copy(), texts) @ weights, cosines.max(axis=1))
