"""How often the 90% interval of `flock.estimate` holds a job's true cost, on recorded replies to MMLU questions.

    python benchmarks/estimate.py FOLDER [--models gpt-4o llama3.1-70b] [--sample 20] [--draws 20]

FOLDER holds mmlu-questions.csv and mmlu-replies.csv. Each draw is a new flock, which samples other rows.
"""

import argparse
import csv
import json
from pathlib import Path
from statistics import fmean

from flock import Flock, FlockAgent
from flock.messages import Reply, Usage
from flock.testing import ScriptedModel


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read(folder, model):
    """The rows of the job, and the model's recorded reply to each text."""
    texts = {
        row["id"]: "\n".join([row["question"], *(f"{choice.upper()}. {row[choice]}" for choice in "abcd")])
        for row in rows_of(folder / "mmlu-questions.csv")
    }
    replies = {texts[row["id"]]: row for row in rows_of(folder / "mmlu-replies.csv") if row["model"] == model}
    return [{"text": text} for text in texts.values()], replies


def replaying(replies):
    def answer(request):
        said = replies[request.messages[-1]["content"].removeprefix("text: ")]
        usage = Usage(1, int(said["input_tokens"]), int(said["output_tokens"]), float(said["cost"]))
        return Reply(json.dumps({"answer": said["answer"]}), usage=usage)

    return Flock(model=ScriptedModel(answer), agents=[FlockAgent("solve", input="text", output="answer")])


def measure(folder, model, sample, draws):
    """The job's true cost, and each draw's estimate."""
    rows, replies = read(folder, model)
    truth = sum(outcome.result.run.usage.cost for outcome in replaying(replies).run_batch("solve", rows))
    return truth, [replaying(replies).estimate("solve", rows, sample=sample, seed=seed) for seed in range(draws)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["gpt-4o", "gpt-4o-mini", "llama3.1-70b"])
    parser.add_argument("--sample", type=int, default=20)
    parser.add_argument("--draws", type=int, default=20)
    options = parser.parse_args()
    for model in options.models:
        truth, found = measure(options.folder, model, options.sample, options.draws)
        held = sum(one.low <= truth <= one.high for one in found)
        error = fmean(abs(one.cost / truth - 1) for one in found)
        reach = fmean(one.high / one.cost - 1 for one in found)
        print(f"{model}: ${truth:.4f}, held in {held} of {len(found)}, mean error {error:.1%}, interval ±{reach:.1%}")
