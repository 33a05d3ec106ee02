"""semantic-router on Banking77, with the very vectors that benchmarks/learned_router.py used.

In an environment with `pip install semantic-router==1.1.1`, which needs no Flock:

python benchmarks/learned_router_peer.py ../shared/data/banking77 vectors.npz
"""

import csv
import random
import sys
from pathlib import Path

import numpy as np
from semantic_router import IndexedRouter, Route
from semantic_router.encoders import DenseEncoder

saved = np.load(sys.argv[2])
vectors = dict(zip(saved["texts"].tolist(), saved["vectors"], strict=True))


class Remembered(DenseEncoder):
    name: str = "all-MiniLM-L6-v2"

    def __call__(self, docs):
        return [vectors[text].tolist() for text in docs]


def read(name):
    with Path(sys.argv[1], name).open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def grouped(rows):
    examples = {}
    for text, category in rows:
        examples.setdefault(category, []).append(text)
    return examples


def decisions(examples, rows, **settings):
    """Whether each was right, and its confidence."""
    routes = [Route(name=name, utterances=texts) for name, texts in examples.items()]
    router = IndexedRouter(Remembered(), routes, **settings)
    choices = [router(text) for text, _ in rows]
    right = [choice.name == category for choice, (_, category) in zip(choices, rows, strict=True)]
    return np.array(right), np.array([choice.confidence for choice in choices])


train, test = read("train.csv"), read("test.csv")
for aggregation in ("mean", "max", "sum"):  # The first is its default.
    right, confidence = decisions(grouped(train), test, aggregation=aggregation)
    # In its favour, the threshold is the best one for the test set itself.
    errors = np.cumsum(~right[np.argsort(-confidence)]) / np.arange(1, len(test) + 1)
    routed = (np.flatnonzero(errors <= 0.02).max(initial=-1) + 1) / len(test)
    few = []
    for rng in map(random.Random, range(5)):
        examples = {category: rng.sample(texts, 10) for category, texts in grouped(train).items()}
        few.append(decisions(examples, test, aggregation=aggregation)[0].mean())
    print(f"aggregation={aggregation}: right {right.mean():.2%}, routed at 2% error {routed:.1%}, ", end="")
    print(f"right with 10 examples a route {np.mean(few):.2%}", flush=True)
