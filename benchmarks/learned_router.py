"""The learned router on Banking77: fitted on the training set, measured on the test set.

python benchmarks/learned_router.py ../shared/data/banking77 vectors.npz

The embeddings are kept in vectors.npz, for the next run and for learned_router_peer.py.
"""

import csv
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from banking_teams import TEAM_OF

from flock import Flock, FlockAgent
from flock.models.embeddings import resolve_embedder
from flock.routers import LearnedRouter, LLMRouter

# Model-written: half far from banking, half about money but outside all 77 intents.
OFF_TOPIC = """Will it rain in Oslo tomorrow?|Who won the football last night?|How long do I boil an egg?
|Tell me a joke.|What is the capital of Peru?|My laptop will not turn on.|Book me a table for two at eight.
|How do I get red wine out of a carpet?|Play some jazz.|What time does the museum open?|I have a sore throat.
|Translate good morning into French.|How tall is Mount Everest?|My dog keeps barking at night.|Set an alarm for six.
|Which film should I watch?|Where is the nearest petrol station?|Can you help with my maths homework?|I love you.
|When is the next train to Leeds?|Can I get a mortgage with you?|Which shares should I buy?|How do I file my tax return?
|What is my credit score?|Do you sell travel insurance?|Are you hiring engineers?|What is the inflation rate?
|How much should I save for my pension?|Who is your chief executive?|Can I have a loan for a car?
|My electricity bill is too high.|How do I write a will?|Is gold a good investment?|How do I ask for a pay rise?
|What is my house worth?|Can you make me a monthly budget?|My landlord kept my deposit.|What is an index fund?
|Can I rent a safe deposit box?|How do I start a company?""".replace("\n", "").split("|")

encoder, vectors, kept = resolve_embedder(None), {}, Path(sys.argv[2])
if kept.exists():
    with np.load(kept) as saved:
        vectors.update(zip(saved["texts"].tolist(), saved["vectors"], strict=True))


def remembered(texts):
    if new := [text for text in dict.fromkeys(texts) if text not in vectors]:
        vectors.update(zip(new, encoder.embed(new), strict=True))
    return [vectors[text] for text in texts]


def read(name):
    with Path(sys.argv[1], name).open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def report(label, router):
    guesses = router.predict([text for text, _ in test])
    right = [guess.agent == category for guess, (_, category) in zip(guesses, test, strict=True) if guess.routed]
    left = [not guess.routed for guess in router.predict(OFF_TOPIC)]
    print(f"{label}: routed {len(right) / len(test):.1%}, right {statistics.mean(right or [0]):.2%}, ", end="")
    print(f"off topic left alone {sum(left[:20])}/20 far and {sum(left[20:])}/20 near", flush=True)
    return statistics.mean(right or [0])


def time_decisions(label, router, names, messages):
    """Whole runs, of a desk that only routes and agents that do nothing."""
    desk, times = FlockAgent("desk", input="text: str", router=router), []
    flock = Flock(agents=[desk, *map(FlockAgent, names)])
    for text, _ in messages:
        started = time.perf_counter()
        flock.run(desk, {"text": text})
        times.append(time.perf_counter() - started)
    print(f"{label}: median {statistics.median(times) * 1000:.1f} ms", flush=True)


test, examples = read("test.csv"), {}
for text, category in read("train.csv"):
    examples.setdefault(category, []).append(text)

with tempfile.TemporaryDirectory() as folder:
    LearnedRouter(input_field="text", examples=examples, embedder=remembered).save(path := Path(folder, "router.npz"))
    for max_error in (None, 0.01, 0.02, 0.05, 0.2):
        report(
            f"All examples, max_error={max_error}", LearnedRouter.load(path, embedder=remembered, max_error=max_error)
        )
    time_decisions("One decision", LearnedRouter.load(path, embedder=encoder), examples, test[::15])

accuracies = []
for seed in range(5):
    rng = random.Random(seed)
    few = {category: rng.sample(texts, 10) for category, texts in examples.items()}
    router = LearnedRouter(input_field="text", examples=few, embedder=remembered, max_error=None)
    accuracies.append(report(f"10 examples a route, draw {seed}", router))
print(f"Mean of the draws: {statistics.mean(accuracies):.2%}")
np.savez(kept, texts=list(vectors), vectors=list(vectors.values()))
# Among five teams, since the embedded model takes minutes to read a prompt with all 77 intents.
time_decisions("One decision of the LLM router", LLMRouter(), sorted(set(TEAM_OF.values())), test[::700])
