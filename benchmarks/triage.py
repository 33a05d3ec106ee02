"""Measures the first run: the triage example and the support desk, on the default model or `FLOCK_MODEL`.

python benchmarks/triage.py route ../shared/data/banking77/sample.csv     how many reach the right team
python benchmarks/triage.py answer ../shared/data/banking77/sample.csv    seconds for each of the first ten
python benchmarks/triage.py approve                                       ten customers ask for a refund
python benchmarks/triage.py busy                                          the slowdown beside a busy core
"""

import csv
import runpy
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from banking_teams import TEAM_OF

# Model-written. Each is a conversation, and the order that it is about.
REFUNDS = [
    (["I want a refund for order 1001."], 1001),
    (["The kettle from order 1001 leaks. Please give me my money back."], 1001),
    (["Please refund order 1002, I no longer need it."], 1002),
    (["Where is order 1002?", "That is too slow. Refund it, please."], 1002),
    (["Hello!", "Can you refund order 1001?"], 1001),
    (["I would like my money back.", "It is order 1002."], 1002),
    (["order 1001 arrived broken, refund pls"], 1001),
    (["Could you reimburse me for order number 1002? I bought it by mistake."], 1002),
    (["How much did order 1001 cost?", "I want that paid back to me."], 1001),
    (["This is unacceptable. Order 1001 does not work and I demand a full refund!"], 1001),
]


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))["flock"]


def read(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@contextmanager
def timed(label):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"{label}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} s of CPU", flush=True)


def route(path):
    rows, router = read(path), example("triage").agents["desk"].router
    router.fit()
    with timed(f"{len(rows)} messages"):
        chosen = [router.predict([row["text"]])[0].agent for row in rows]
    print(sum(team == TEAM_OF[row["category"]] for team, row in zip(chosen, rows, strict=True)), "to the right team")


def answer(path):
    flock = example("triage")
    for row in read(path)[:11]:  # The first loads the model.
        with timed(row["text"]):
            result = flock.run("desk", {"text": row["text"]})
        print("   ", " → ".join(result.run.path), result.reply)


def approve():
    flock, reached = example("support_desk"), 0
    for number, (messages, order) in enumerate(REFUNDS):
        for message in messages:
            with timed(message):
                result = flock.run(input={"message": message}, session=str(number), owner=str(number))
            said = result.run.pending[0].question if result.run.pending else result.reply
            print("   ", " → ".join(result.run.path), said)
            if result.run.pending:
                break
        reached += bool(result.run.pending) and f"refund_order(number={order})" in said
    print(f"{reached} of {len(REFUNDS)} reached the approval of the right order")


def busy():
    flock = example("triage")

    def three(label):
        with timed(label):
            for row in read(Path(__file__).parents[1] / "examples/messages.csv"):
                flock.run("desk", row)

    three("Loading")
    three("Alone")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            three("Beside a busy core")
        finally:
            other.kill()


{"route": route, "answer": answer, "approve": approve, "busy": busy}[sys.argv[1]](*sys.argv[2:])
