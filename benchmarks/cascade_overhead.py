"""The CPU that a cascade adds to a request, with models that answer at once.

python benchmarks/cascade_overhead.py FOLDER vectors.npz
"""

import asyncio
import json
import random
import sys
import time
from pathlib import Path
from statistics import fmean, median

import numpy as np
from cascade import read, vectors_of

from flock import Flock, FlockAgent
from flock.messages import Reply, Usage
from flock.models import Cascade, Learned
from flock.models.embeddings import Embedder
from flock.testing import ScriptedModel


def replaying(name, items):
    def reply(request):
        said = by_text[request.messages[-1]["content"].removeprefix("text: ")][name]
        logprobs = [{"token": said["answer"], "logprob": said["logprob"]}] if said["logprob"] is not None else ()
        return Reply(json.dumps({"answer": said["answer"]}), usage=Usage(1, cost=said["cost"]), logprobs=logprobs)

    by_text = {item["text"]: item for item in items}
    return ScriptedModel(reply, name=name)


async def timed(model, items, answers, before=lambda number: None):
    """Each request's milliseconds of CPU on all threads, with its number of calls."""
    flock, rows = Flock(model=model, agents=[FlockAgent("a", input="text", output=f"answer: Literal{answers}")]), []
    for number, item in enumerate(items):
        before(number)
        start = time.process_time()
        calls = (await flock.run_async("a", {"text": item["text"]})).run.usage.calls
        rows.append((1000 * (time.process_time() - start), calls))
    return rows[-300:]


async def main(folder, vectors):
    items, answers = random.Random(0).sample(read(folder, "gpt"), 1000), list("ABCD")
    small, large = replaying("gpt-4o-mini", items), replaying("gpt-4o", items)
    alone, both = [fmean(ms for ms, _ in await timed(m, items, answers)) for m in (large, Cascade([small, large]))]
    print(f"A model stage: {both:.2f} ms a request, against {alone:.2f} ms for the reference alone")

    items, embedder = read(folder, "banking"), Embedder()
    texts = [item["text"] for item in items]
    known = dict(zip(texts, vectors_of(texts, vectors), strict=True))
    items, answers = random.Random(0).sample(items, 2000), sorted({item["gpt"]["answer"] for item in items})

    class Warmed(Embedder):
        async def embed_with_usage(self, texts):
            if all(text in known for text in texts):
                return np.array([known[text] for text in texts]), Usage()
            return await embedder.embed_with_usage(texts)

    cascade = Cascade([Learned(Warmed()), replaying("gpt", items)])
    rows = await timed(cascade, items, answers, lambda number: number == len(items) - 300 and known.clear())
    learned = sorted(ms for ms, calls in rows if not calls)
    print(f"A learned answer, embedding included: median {median(learned):.1f} ms, most {learned[-1]:.1f} ms")


if __name__ == "__main__":
    asyncio.run(main(*map(Path, sys.argv[1:])))
