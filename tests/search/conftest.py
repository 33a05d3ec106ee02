import zlib
from pathlib import Path

import numpy as np
import pytest

SAME = {"automobile": "car", "reimbursement": "refund"}


class Embed:
    """Counts words, knows two synonyms, and notes what it is given."""

    is_down = False

    def __init__(self, dimensions=256):
        self.texts, self.dimensions = [], dimensions

    def __call__(self, texts):
        if self.is_down:
            raise ConnectionError("No answer for the key sk-secret.")
        self.texts += texts
        vectors = np.zeros((len(texts), self.dimensions))
        for vector, text in zip(vectors, texts, strict=True):
            for word in (word.strip(".,:?") for word in text.lower().split()):
                vector[zlib.crc32(SAME.get(word, word).encode(errors="replace")) % self.dimensions] += 1
        return vectors


@pytest.fixture(params=["sqlite", "postgres"])
def index(request):
    return request.getfixturevalue("pgvector") if request.param == "postgres" else "index"


@pytest.fixture
def embed():
    return Embed()


@pytest.fixture(autouse=True)
def docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := Path("docs")).mkdir()
    (folder / "returns.md").write_text("# Returns\n\nYou get a refund within 30 days. It’s paid to your card.")
    (folder / "parking.txt").write_text("Leave your car behind the shop.")
    return folder
