"""BARGAIN and TRACER on the streams and shuffles of cascade.py, at an agreement of 0.95.

    pip install bargain==0.1.3 tracer-llm==0.3.3
    python benchmarks/cascade_peers.py FOLDER vectors.npz [--shuffles 20]

Neither works on a stream, so each gets what it needs. BARGAIN sees all requests at once, and takes one cheap model; on
Banking77 that is a logistic regression on the reference's first 1,000 answers. TRACER imitates a classifier, so it
gets only Banking77, and is fitted afresh on the reference's answers so far after each 1,000 requests.
"""

import argparse
import csv
import json
import random
import tempfile
from pathlib import Path

import numpy as np
import tracer
from BARGAIN import BARGAIN_A
from BARGAIN.models.AbstractModels import Oracle, Proxy
from sklearn.linear_model import LogisticRegression

BATCH = 1000
SLOW = ("gbt", "rf", "et", "dt", "xgb", "mlp_2h", "sgd_log")
"""Left out of TRACER's sweep, which takes minutes with them. Two logistic regressions and a network remain."""


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def shuffled(count, seed):
    return np.array(random.Random(seed).sample(range(count), count))


def bargain(guesses, scores, reference, seed, target=0.95):
    """Which requests asked the reference, and which got its answer."""

    class Cheap(Proxy):
        def proxy_func(self, input):
            return guesses[int(input)], scores[int(input)]

    class Reference(Oracle):
        def oracle_func(self, input, proxy_output):
            return proxy_output == reference[int(input)], reference[int(input)]

    method = BARGAIN_A(Cheap(verbose=False), Reference(verbose=False), target, delta=0.1, verbose=False, seed=seed)
    answers, asked = method.process([str(row) for row in range(len(reference))], return_oracle_usage=True)
    return np.array(asked), np.array(answers) == reference


def bargain_on_mmlu(replies, cheap, large, seed):
    def column(model, name):
        return np.array([row[name] for row in replies if row["model"] == model])[shuffled(1816, seed)]

    scores, costs = np.exp(column(cheap, "logprob").astype(float)), column(large, "cost").astype(float)
    asked, agreed = bargain(column(cheap, "answer"), scores, column(large, "answer"), seed)
    return 1 - (costs[asked].sum() + column(cheap, "cost").astype(float).sum()) / costs.sum(), agreed.mean()


def bargain_on_banking(vectors, labels, seed):
    model = LogisticRegression(C=30, max_iter=300).fit(vectors[:BATCH], labels[:BATCH])
    chances, target = model.predict_proba(vectors[BATCH:]), 1 - 0.05 * len(labels) / (len(labels) - BATCH)
    asked, agreed = bargain(model.classes_[chances.argmax(axis=1)], chances.max(axis=1), labels[BATCH:], seed, target)
    return (~asked).sum() / len(labels), 1 - (~agreed).sum() / len(labels)


def tracer_on_banking(vectors, labels, seed):
    asked, differed = list(range(BATCH)), 0
    config = tracer.FitConfig(0.95, (0.95,), seed=seed, verbose=False, skip_candidates=SLOW)
    for start in range(BATCH, len(labels) - BATCH, BATCH):
        rows = range(start, start + BATCH if start + 2 * BATCH < len(labels) else len(labels))
        with tempfile.TemporaryDirectory() as folder:
            lines = [json.dumps({"input": str(row), "teacher": labels[row]}) for row in asked]
            (traces := Path(folder, "traces.jsonl")).write_text("\n".join(lines))
            if not tracer.fit(traces, folder, vectors[asked], config).manifest.selected_method:
                asked += rows
                continue
            routed = tracer.load_router(folder).predict_batch(vectors[rows])
        for row, label, decision in zip(rows, routed["labels"], routed["decisions"], strict=True):
            asked += [row] * (decision != "handled")
            differed += decision == "handled" and label != labels[row]
    return 1 - len(asked) / len(labels), 1 - differed / len(labels)


def show(name, results):
    saved, agreement = np.array(results).T
    reached = f"95% reached in {(agreement >= 0.95).sum()} of {len(results)}"
    print(f"{name}: saved {saved.mean():.1%}, agreement {agreement.mean():.2%}, {reached}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--shuffles", type=int, default=20)
    parser.add_argument("--tracer-shuffles", type=int, default=2)
    options = parser.parse_args()
    seeds, replies = range(options.shuffles), rows_of(options.folder / "mmlu-replies.csv")
    for pair in (("gpt-4o-mini", "gpt-4o"), ("llama3.1-70b", "llama3.1-405b"), ("llama3.1-8b", "llama3.1-405b")):
        show(f"BARGAIN, {', '.join(pair)}", [bargain_on_mmlu(replies, *pair, seed) for seed in seeds])
    labels = np.array([row["gpt"] for row in rows_of(options.folder / "banking77-gpt.csv")])
    vectors, orders = np.load(options.vectors)["v"], [shuffled(len(labels), seed) for seed in seeds]
    streams = [(vectors[order], labels[order], seed) for seed, order in enumerate(orders)]
    show("BARGAIN, Banking77", [bargain_on_banking(*stream) for stream in streams])
    show("TRACER, Banking77", [tracer_on_banking(*stream) for stream in streams[: options.tracer_shuffles]])
