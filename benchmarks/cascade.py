"""Replays recorded streams through real flocks and a loopback server, from a cold start, in shuffled orders.

    python benchmarks/cascade.py FOLDER vectors.npz [--streams banking gpt] [--shuffles 20]

FOLDER holds banking77-gpt.csv, mmlu-questions.csv and mmlu-replies.csv. Each message is embedded once, and its vector
kept in vectors.npz, since every shuffle would embed it alike.
"""

import argparse
import asyncio
import csv
import json
import random
import zlib
from pathlib import Path
from statistics import fmean

import numpy as np
from aiohttp import web

from flock import Flock, FlockAgent
from flock.models import Cascade, Learned, Model
from flock.models.embeddings import Embedder

STREAMS = {
    "banking": ["learned", "gpt"],
    "gpt": ["gpt-4o-mini", "gpt-4o"],
    "llama": ["llama3.1-8b", "llama3.1-70b", "llama3.1-405b"],
    "chance": ["guessing", "llama3.1-405b"],
    "drift": ["gpt-4o-mini", "gpt-4o"],
    "banking-drift": ["learned", "gpt"],
}
PRICES = {
    "gpt": (1, 1),
    "gpt-4o-mini": (0.15, 0.6),
    "gpt-4o": (2.5, 10),
    "llama3.1-8b": (0.2, 0.2),
    "llama3.1-70b": (0.9, 0.9),
    "guessing": (0.9, 0.9),
    "llama3.1-405b": (3, 3),
}


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read(folder, stream):
    """Each request's `text`, its `truth`, and each model's reply under that model's name."""
    if stream.startswith("banking"):
        usage = {"logprob": None, "input_tokens": 999, "output_tokens": 1, "cost": 0.001}
        rows = rows_of(folder / "banking77-gpt.csv")
        return [{"text": row["text"], "truth": row["category"], "gpt": usage | {"answer": row["gpt"]}} for row in rows]
    items = {
        row["id"]: {"text": "\n".join([row["question"], *(f"{c.upper()}. {row[c]}" for c in "abcd")])}
        | {"truth": row["answer"]}
        for row in rows_of(folder / "mmlu-questions.csv")
    }
    for row in rows_of(folder / "mmlu-replies.csv"):
        items[row["id"]][row["model"]] = row | {"logprob": float(row["logprob"]), "cost": float(row["cost"])}
    rng = random.Random(0)
    return [item | {"guessing": item["llama3.1-70b"] | {"answer": rng.choice("ABCD")}} for item in items.values()]


def vectors_of(texts, path):
    if not path.exists():
        np.savez(path, v=Embedder().embed(texts))
    with np.load(path) as saved:
        return saved["v"]


class Replay:
    """Answers at once, with what the model said to the current request."""

    item = None

    async def complete(self, request):
        body = await request.json()
        said = self.item[body["model"]]
        choice = {"message": {"role": "assistant", "content": json.dumps({"answer": said["answer"]})}}
        if body.get("logprobs") and said["logprob"] is not None:
            choice["logprobs"] = {"content": [{"token": said["answer"], "logprob": said["logprob"]}]}
        usage = {"prompt_tokens": int(said["input_tokens"]), "completion_tokens": int(said["output_tokens"])}
        return web.json_response({"choices": [choice | {"finish_reason": "stop"}], "usage": usage})


def changed(item, reference, answers):
    """A third of the requests get another answer."""
    if zlib.crc32(item["text"].encode()) % 3:
        return item
    return item | {reference: item[reference] | {"answer": answers[answers.index(item[reference]["answer"]) - 1]}}


async def replay(stream, items, seed, server, url, embed):
    """For each request: what was spent, what the reference alone costs, whether it agreed and whether it was right."""
    reference = STREAMS[stream][-1]
    answers = sorted({item[reference]["answer"] for item in items})
    items = random.Random(seed).sample(items, len(items))
    if stream.endswith("drift"):
        items[len(items) // 2 :] = [changed(item, reference, answers) for item in items[len(items) // 2 :]]
    stages = [
        Learned(embed) if name == "learned" else Model(f"openai/{name}", url, "none", price=PRICES[name])
        for name in STREAMS[stream]
    ]
    cascade, rows = Cascade(stages, agreement=0.95, seed=seed), []
    flock = Flock(model=cascade, agents=[FlockAgent("solve", input="text", output=f"answer: Literal{answers}")])
    for server.item in items:
        result, said = await flock.run_async("solve", {"text": server.item["text"]}), server.item[reference]
        answer = result["answer"]
        rows.append((result.run.usage.cost, said["cost"], answer == said["answer"], answer == server.item["truth"]))
    return np.array(rows), cascade.report()["solve"]


def summarise(stream, shuffles):
    spent, alone, agreed, right = np.array([rows for rows, _ in shuffles]).transpose(2, 0, 1)
    agreement, half = agreed.mean(axis=1), agreed.shape[1] // 2
    covered = sum(
        task.interval[0] <= own <= task.interval[1] for (_, task), own in zip(shuffles, agreement, strict=True)
    )
    line = (
        f"{stream}, {len(shuffles)} shuffles: saved {1 - spent.sum() / alone.sum():.1%}, "
        f"{1 - spent[:, -1000:].sum() / alone[:, -1000:].sum():.1%} in the last 1,000; "
        f"agreement {agreement.mean():.2%}, 95% reached in {(agreement >= 0.95).sum()}, "
        f"inside the reported interval in {covered}; "
        f"accuracy {right.mean():.1%}; audited {fmean(task.audits / task.requests for _, task in shuffles):.1%}"
    )
    after = agreed[:, half + 500 : half + 1000].mean(axis=1)
    drift = f"; from 500 requests after the change {after.mean():.1%}, 95% reached in {(after >= 0.95).sum()}"
    return line + drift * stream.endswith("drift")


async def main(options):
    server, app = Replay(), web.Application()
    app.router.add_post("/v1/chat/completions", server.complete)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url, known = f"http://127.0.0.1:{runner.addresses[0][1]}/v1", {}

    def embed(texts):
        if unknown := [text for text in texts if text not in known]:
            known.update(zip(unknown, Embedder().embed(unknown), strict=True))
        return [known[text] for text in texts]

    for stream in options.streams:
        items = read(options.folder, stream)
        if "learned" in STREAMS[stream]:
            texts = [item["text"] for item in items]
            known.update(zip(texts, vectors_of(texts, options.vectors), strict=True))
        shuffles = [await replay(stream, items, seed, server, url, embed) for seed in range(options.shuffles)]
        print(summarise(stream, shuffles), flush=True)
    await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--streams", nargs="+", choices=STREAMS, default=list(STREAMS))
    parser.add_argument("--shuffles", type=int, default=20)
    asyncio.run(main(parser.parse_args()))
