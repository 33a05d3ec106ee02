"""Deferred batches, on loopback servers that enforce the providers' documented rules.

    python benchmarks/deferred.py scale [--rows 5000 50000]     price, waves and peak memory
    python benchmarks/deferred.py kills [--kills 50]            requests paid twice, and rows lost
    python benchmarks/deferred.py cascade FOLDER [--shuffles 20]

FOLDER holds mmlu-questions.csv and mmlu-replies.csv. The servers are those of the tests.
"""

import argparse
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections import Counter
from pathlib import Path

from flock import Deferred, Flock, FlockAgent
from flock.models import Cascade, Model
from flock.routers import LLMRouter

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def work(name, url, key, journal, rows, mode):
    """The measured process: a sorter, a router that asks the model, and one of two specialists."""
    agents = [
        FlockAgent("sort", input="ticket", output="summary", router=LLMRouter()),
        FlockAgent("billing", description="Money.", input="ticket, summary", output="reply"),
        FlockAgent("repairs", description="Faults.", input="ticket, summary", output="reply"),
    ]
    flock = Flock(model=Model(name, url, key), agents=agents, journal=journal)
    tickets = ({"ticket": f"ticket-{number} " + "My card was charged twice. " * 8} for number in range(int(rows)))
    lines, cost, right = [""], 0, 0
    deferred = mode == "deferred" and Deferred(progress=lines.append)
    print("ready", flush=True)
    for outcome in flock.run_batch("sort", tickets, batch_id="b", concurrency=64, deferred=deferred):
        cost += outcome.result.run.usage.cost
        right += outcome.result["reply"] == f"ticket-{outcome.index}"
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
    cpu = sum(resource.getrusage(resource.RUSAGE_SELF)[:2])
    print(json.dumps({"cost": cost, "right": right, "peak": peak, "cpu": cpu, "last": lines[-1]}))


def support_desk(body):
    from support.servers import answer

    text = json.dumps(body)
    ticket = re.search(r"ticket-\d+", text)[0]
    team = ["billing", "repairs"][zlib.crc32(ticket.encode()) % 2]
    said = {"summary": ticket, "reply": ticket, "reasoning": "Clear.", "next_agent": team, "confidence": 0.99}
    return answer({name: value for name, value in said.items() if f'"{name}' in text}, usage=(200, 20))


def serving(kind, script):
    server = kind(script)
    server.is_typed = False  # The tests hold requests to the SDKs' types, which would take most of the time here.
    return server


def start(server, journal, rows, mode="deferred"):
    from support.servers import KEY

    name = "anthropic/claude-haiku-4-5" if "anthropic" in server.default_model else server.default_model
    command = [sys.executable, __file__, "work", name, server.url, KEY, journal, str(rows), mode]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    process.stdout.readline()
    return process


def report_of(process):
    return json.loads(process.communicate()[0])


def scale(options):
    from support.batches import ChatBatches

    for rows in options.rows:
        with serving(ChatBatches, support_desk) as server, tempfile.TemporaryDirectory() as folder:
            live = report_of(start(server, f"{folder}/live.db", 100, "live"))["cost"] / 100
            began = time.monotonic()
            done = report_of(start(server, f"{folder}/runs.db", rows))
            print(
                f"{rows:,} rows: {done['right']:,} right, at {done['cost'] / rows / live:.1%} of the live price; "
                f"batches of {server.sizes}; {done['peak']} MiB; {time.monotonic() - began:.0f} s, "
                f"{done['cpu']:.0f} s of CPU; {len(server.leftovers)} files left. {done['last']}",
                flush=True,
            )


def kills(options):
    """Half come at a seeded time, and half just before or after the server acts on a seeded request."""
    from support.batches import ChatBatches, MessageBatches

    chance, rows = random.Random(options.seed), 40
    killed = twice = lost = left = jobs = 0
    while killed < options.kills:
        kind = [ChatBatches, MessageBatches][jobs % 2]
        jobs += 1
        with serving(kind, support_desk) as server, tempfile.TemporaryDirectory() as folder:
            output = ""
            while not output:
                process = start(server, f"{folder}/runs.db", rows)
                timer = threading.Timer(chance.uniform(0, 1.2), process.kill)
                countdown = iter(range(chance.randrange(8), -100, -1))

                def strike(request, process=process, countdown=countdown):
                    if next(countdown) == 0:
                        process.kill()

                moment = chance.choice(["time", "time", "before", "after"]) if killed < options.kills else None
                timer.start() if moment == "time" else moment and setattr(server, moment, strike)
                output = process.communicate()[0]
                timer.cancel()
                server.before = server.after = lambda request: None
                assert output or process.returncode == -9
                killed += not output
            paid = Counter(json.dumps(body) for body in server.batched)
            twice += paid.total() - len(paid) + len(server.live) + sum(len(b["_requests"]) for b in server._open())
            lost += rows - json.loads(output)["right"]
            left += len(server.leftovers)
    print(f"{killed} kills in {jobs} jobs of {rows} rows: {twice} paid twice, {lost} rows lost, {left} left behind")


def cascade(options):
    from cascade import PRICES, read
    from support.batches import ChatBatches
    from support.servers import answer

    items = read(options.folder, "gpt")

    def replay(body):
        said = items[int(re.search(r"#(\d+)#", json.dumps(body["messages"]))[1])][body["model"]]
        logprobs = [{"token": said["answer"], "logprob": said["logprob"]}] * bool(body.get("logprobs"))
        usage = int(said["input_tokens"]), int(said["output_tokens"])
        return answer({"answer": said["answer"]}, logprobs=logprobs, usage=usage)

    alone = sum(item["gpt-4o"]["cost"] for item in items)
    found = []
    for seed in range(options.seed, options.seed + options.shuffles):
        order = random.Random(seed).sample(range(len(items)), len(items))
        rows = [{"text": f"#{number}# {items[number]['text']}"} for number in order]
        with serving(ChatBatches, replay) as server, tempfile.TemporaryDirectory() as folder:
            stages = [server.model(f"openai/{name}", price=PRICES[name]) for name in ("gpt-4o-mini", "gpt-4o")]
            solver = FlockAgent("solve", input="text", output="answer: Literal['A', 'B', 'C', 'D']")
            flock = Flock(model=Cascade(stages, seed=seed), agents=[solver], journal=f"{folder}/runs.db")
            lines = []
            outcomes = list(flock.run_batch(inputs=rows, concurrency=64, deferred=Deferred(progress=lines.append)))
        saved = 1 - sum(outcome.result.run.usage.cost for outcome in outcomes) / alone
        agreed = sum(o.result["answer"] == items[order[o.index]]["gpt-4o"]["answer"] for o in outcomes) / len(items)
        waves = int(re.search(r"\d+", lines[-1])[0])
        found.append((saved, waves, agreed))
        print(f"shuffle {seed}: saved {saved:.1%} in {waves} waves, agreement {agreed:.2%}", flush=True)
    saved, waves, agreed = zip(*found, strict=True)
    reached = sum(share >= 0.95 for share in agreed)
    print(f"saved {sum(saved) / len(saved):.1%}, in at most {max(waves)} waves; 95% in {reached} of {len(found)}")


if __name__ == "__main__" and sys.argv[1:2] == ["work"]:
    work(*sys.argv[2:])
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["scale", "kills", "cascade"])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 50_000])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--shuffles", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    globals()[options.what](options)
