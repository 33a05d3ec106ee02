"""Kernel ridge regression over embeddings.

Its leave-one-out scores have a closed form, so one fit holds every example out in turn, and none has to be
set aside for the threshold.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

Array = NDArray[Any]

# Chosen on Banking77's training set, where results are flat around them.
_SHARPNESS, _RIDGE = 2.0, 0.1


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


def fit(vectors: Array, labels: Array) -> tuple[Array, Scores]:
    """The weights, and the scores that each example gets from a fit to all the others."""
    matrix = vectors @ vectors.T
    np.fill_diagonal(matrix, -1)
    nearest = matrix.max(axis=1)
    # In place, because this matrix is most of the memory. It is symmetric, so its transpose spares LAPACK a copy.
    np.fill_diagonal(_kernel(matrix), 1 + _RIDGE)
    factor, _ = lapack.spotrf(matrix.T, lower=True, overwrite_a=True)
    targets = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    weights, _ = lapack.spotrs(factor, targets, lower=True)
    inverse, _ = lapack.spotri(factor, lower=True, overwrite_c=True)
    return weights, Scores(targets - weights / inverse.diagonal()[:, None], nearest)


def score(cosines: Array, weights: Array) -> Scores:
    return Scores(_kernel(cosines.copy()) @ weights, cosines.max(axis=1))


def _kernel(cosines: Array) -> Array:
    cosines -= 1
    cosines *= _SHARPNESS
    return np.asarray(np.exp(cosines, out=cosines))
