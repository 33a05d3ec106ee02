"""Kills a process at random moments. FLOCK_TEST_KILLS=200 makes it the long test."""

import os
import random
import subprocess
import sys
import time
from collections import Counter

import pytest
from support import ledger
from support.stores import rows
from support.temporal import eventually

from flock.journal import Journal


@pytest.mark.parametrize("seed", range(int(os.environ.get("FLOCK_TEST_KILLS", "6"))))
def test_a_killed_run_resumes_to_the_same_result_and_repeats_nothing_finished(journal, seed):
    expected, after, rng = [], [], random.Random(seed)
    undisturbed = ledger.build(None, lambda *action: expected.append(action)).run(input={"round": 0}).run

    with subprocess.Popen([sys.executable, ledger.__file__, journal], stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(rng.randint(1, len(expected)))]
        time.sleep(rng.random() * 0.006)
        process.kill()
        before = [tuple(line.split()) for line in lines + process.stdout.readlines()]
    eventually(lambda: Journal(journal).summary("r").status != "running")
    recorded = Counter(kind for (kind,) in rows(journal, "SELECT kind FROM records"))

    flock = ledger.build(journal, lambda kind, key: after.append((kind, str(key))))
    run, doubted = flock.resume("r").run, 0
    while run.status == "paused":
        # As a person would, look in the ledger whether the payment went through.
        answers = {
            question.id: {
                "run_again": ("pay", question.id.partition("!")[0]) not in before,
                "result": str(question.inputs["cents"]),
            }
            for question in run.pending
        }
        doubted += sum(not answer["run_again"] for answer in answers.values())
        run = flock.resume("r", answers).run

    assert (run.status, run.path, run.state, run.usage) == (
        "finished",
        undisturbed.path,
        undisturbed.state,
        undisturbed.usage,
    )
    paid = [action for action in before + after if action[0] == "pay"]
    assert sorted(paid) == sorted(action for action in expected if action[0] == "pay")
    total, again = Counter(kind for kind, _ in expected), Counter(kind for kind, _ in after)
    assert again["model"] == total["model"] - recorded["model"]
    assert again["pay"] + again["look"] == total["pay"] + total["look"] - recorded["tool"] - doubted
