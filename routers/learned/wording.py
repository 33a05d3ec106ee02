"""How alike two texts are in their very words, which an embedding blurs."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


class Wording:
    """TF-IDF of words and pairs of words. A saved router's weights depend on exactly this."""

    def __init__(self, examples: Sequence[str]) -> None:
        self._count = len(examples)
        self._holders = Counter(term for text in examples for term in _terms(text))
        self._columns = {term: column for column, term in enumerate(self._holders)}
        self._examples = self._vectors(examples).T.tocsr()

    def cosines(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Of each text to each example."""
        return (self._vectors(texts) @ self._examples).toarray()

    def _vectors(self, texts: Sequence[str]) -> csr_array[np.float32, tuple[int, int]]:
        values = list[float]()
        columns = list[int]()
        starts = [0]
        for text in texts:
            weights = {term: (1 + math.log(times)) * self._rarity(term) for term, times in _terms(text).items()}
            # Unknown words count toward the length, so that they make a text less like every example.
            length = math.hypot(*weights.values())
            known = [term for term in weights if term in self._columns]
            values += (weights[term] / length for term in known)
            columns += (self._columns[term] for term in known)
            starts.append(len(columns))
        arrays = np.array(values, np.float32), np.array(columns, np.int32), np.array(starts, np.int32)
        return csr_array(arrays, shape=(len(texts), len(self._columns)))

    def _rarity(self, term: str) -> float:
        return 1 + math.log((1 + self._count) / (1 + max(self._holders[term], 1)))


def _terms(text: str) -> Counter[str]:
    words = re.findall(r"\w+", text.casefold())
    return Counter([*words, *map(" ".join, pairwise(words))])
