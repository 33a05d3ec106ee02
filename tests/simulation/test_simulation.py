import json
import re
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


def test_the_invariants_hold_in_offices():
    failures, counts = simulate(0, 12, "--office")
    assert not failures
    troubles = {"trouble kill", "trouble model", "embedder down", "deploy", "restart", "fork"}
    assert counts.keys() >= {"act", "wrote", "edited", "sent", "not sent", "outcome finished", *troubles}


def require_found(fault, invariant, first, *options):
    """`first` is a seed that is known to show it. If a change has shifted the seeds, the search goes on from there."""
    failures, counts = simulate(first, 300, "--fault", fault, "--whole", *options)
    assert counts["failed"] == 1 and re.search(f"breaks ({invariant})", failures)


@pytest.mark.parametrize(
    ("fault", "invariant", "first"),
    [
        ("by_position", "Progress", 109),
        ("question_by_position", "Consent", 200),
        ("plain_def_not_replayed", "Progress", 103),
        ("nothing_is_owed", "Once", 36),
        ("answer_to_the_open_question", "Consent", 159),
        ("unknown_keys_ignored", "Consent", 77),
        ("other_deps", "Custody", 11),
        ("tools_side_by_side", "Once", 55),
        ("retry_acts_again", "Once", 1),
        ("cut_off_tools_forgotten", "Once", 87),
        ("cascade_by_its_calls", "Once", 0),
        ("session_writes_lost", "Once", 4),
        ("tool_writes_lost", "Once", 139),
    ],
)
def test_it_finds_a_fault_that_is_put_back(fault, invariant, first):
    require_found(fault, invariant, first)


@pytest.mark.parametrize(
    ("fault", "invariant", "first"),
    [
        ("edits_are_repeated", "Once", 10),
        ("stale_files_overwritten", "Once", 7),
        ("one_workspace_for_all", "Custody", 0),
        ("plan_kept_in_memory", "No silence", 4),
        ("messages_not_replayed", "Once|No silence", 1),
        ("sender_not_told", "No silence", 3),
        ("edited_files_not_read", "No silence", 4),
        ("no_search_without_embedder", "Progress", 0),
        ("one_index_for_all", "Custody", 21),
        ("tools_chosen_anew", "Once", 38),
    ],
)
def test_it_finds_a_fault_that_is_put_back_in_an_office(fault, invariant, first):
    require_found(fault, invariant, first, "--office")


def test_a_failure_prints_a_small_script_that_repeats_it():
    script, _ = simulate(0, 300, "--fault", "retry_acts_again")
    assert len(script) < 1000

    def run(text):
        return subprocess.run([sys.executable, "-c", text], cwd=TESTS, capture_output=True, text=True)

    broken = run(f"from simulation.faults import retry_acts_again\nretry_acts_again()\n{script}")
    assert "was done" in broken.stderr and " act " in broken.stdout
    assert run(script).returncode == 0
