import json
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent.parent
SEEDS_AT_ONCE = 50


def simulate(*arguments):
    """In a process of its own, which has no threads and so may fork."""
    command = [sys.executable, "-m", "simulation", *map(str, arguments)]
    done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert done.stdout, done.stderr
    *failures, counts = done.stdout.splitlines()
    return "\n".join(failures), json.loads(counts)


def require_all_hold(*arguments):
    failures, counts = simulate(*arguments)
    assert not failures
    assert counts.keys() >= {"act", "deploy", "said", "trouble kill", "trouble store", "outcome finished"}


@pytest.mark.parametrize("first", range(0, 250, SEEDS_AT_ONCE))
def test_the_invariants_hold_on_sqlite(first):
    require_all_hold(first, SEEDS_AT_ONCE)


def test_the_invariants_hold_on_postgres(postgres):
    require_all_hold(250, SEEDS_AT_ONCE, "--postgres", postgres)


@pytest.mark.parametrize(
    ("fault", "invariant"),
    [
        ("by_position", ""),
        ("question_by_position", "Consent"),
        ("plain_def_not_replayed", ""),
        ("nothing_is_owed", "Once"),
        ("answer_to_the_open_question", ""),
        ("unknown_keys_ignored", "Consent"),
        ("other_deps", "Custody"),
        ("tools_side_by_side", ""),
        ("retry_acts_again", "Once"),
        ("cascade_by_its_calls", "Once"),
        ("session_writes_lost", "Once"),
        ("tool_writes_lost", "Once"),
    ],
)
def test_it_finds_a_fault_that_is_put_back(fault, invariant):
    failures, counts = simulate(0, 300, "--fault", fault, "--whole")
    assert counts["failed"] == 1 and f"breaks {invariant}" in failures


def test_a_failure_prints_a_small_script_that_repeats_it():
    script, _ = simulate(0, 300, "--fault", "retry_acts_again")
    assert len(script) < 1000

    def run(text):
        return subprocess.run([sys.executable, "-c", text], cwd=TESTS, capture_output=True, text=True)

    broken = run(f"from simulation.faults import retry_acts_again\nretry_acts_again()\n{script}")
    assert "was done" in broken.stderr and " act " in broken.stdout
    assert run(script).returncode == 0
