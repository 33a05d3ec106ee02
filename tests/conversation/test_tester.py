from __future__ import annotations

import runpy
from pathlib import Path
from typing import Any

import pytest

from flock import Flock, InputError, WiringError
from flock.conversation import CodeTester
from flock.tools.sandbox import Sandbox

pytestmark = pytest.mark.needs("sandbox")

ROOT = Path(__file__).parents[2]
HUMANEVAL = ROOT.parent / "shared/data/humaneval/HumanEval.jsonl.gz"
IO = {"public_tests_individual_io": [[["1", "2"], "3"], [["5", "0"], "5"]]}
FUNCTION = {"public_tests": ["assert add(1, 2) == 3", "assert add(5, 0) == 5"]}
SETUP = {
    "compilation_error_template": "compile {{ 'SyntaxError' in error_message }}",
    "timeout_error_template": "slow",
    "runtime_error_template": "crash {{ test_input }} {{ error_message.splitlines()[-1] }}",
    "single_test_error_template": "{{ test_input }}: {{ generated_output }} for {{ expected_output }}",
    "all_tests_header": "all",
    "test_error_template": "{{ idx }}={{ generated_output }}",
    "tests_separator": "|",
}


def issue(code: str | None, problem: dict[str, Any], **options: Any) -> Any:
    result = Flock().run(CodeTester(**options), {"code": code, **problem})
    assert result.all_tests_passed == (result.issue_description is None)
    return result.issue_description


@pytest.mark.parametrize(
    ("code", "problem", "expected"),
    [
        ("print(int(input()) + int(input()))", IO, None),
        ("print(", IO, "compile True"),
        ("raise KeyError(input())", IO, "crash 5\n0 KeyError: '5'"),
        ("print(0)", IO, "1\n2: 0 for 3"),
        ("def add(a, b):\n    print(a, end='')\n    return a + b\nif __name__ == '__main__': 1 / 0", FUNCTION, None),
        ("def add(a, b): return a - b", FUNCTION, "add(1, 2): -1 for 3"),
        ("def add(a, b): return a / b", FUNCTION, "crash assert add(5, 0) == 5 ZeroDivisionError: division by zero"),
        ("x = 1", {"public_tests": "assert x\nassert not x"}, "assert not x: AssertionError() for the assertion holds"),
        ("x = pi", {"public_tests": ["assert x > 3"], "setup_code": "from math import pi"}, None),
        ("exit()", {"public_tests": ["assert f()"]}, "crash assert f() SystemExit: None"),
        ("import os; os._exit(0)", {"public_tests": "f()"}, "crash f() The program exited before the test had ended."),
        ("return", {"public_tests": []}, "compile True"),
    ],
)
def test_each_outcome_uses_its_template(code: str, problem: dict[str, Any], expected: str | None) -> None:
    assert issue(code, problem, debugging_setup=SETUP) == expected


@pytest.mark.parametrize("problem", [IO, FUNCTION])
def test_a_time_out(problem: dict[str, Any]) -> None:
    assert issue("import time; time.sleep(8)", problem, debugging_setup=SETUP, sandbox=Sandbox(seconds=0.7)) == "slow"


def test_all_failures_at_once() -> None:
    assert (
        issue("print(input() * 2)", IO, debugging_setup=SETUP | {"single_test_error_message": False})
        == "all\n1=11|2=55"
    )


def test_the_default_reports_quote_the_fault_and_stay_short() -> None:
    assert "return a / b" in issue("def add(a, b): return a / b", FUNCTION)
    assert "No code was found" in issue(None, FUNCTION)
    assert len(issue("print('x' * 100_000)", IO)) < 1300


def test_outputs_are_compared_by_token() -> None:
    pairs = [("YES  1.004", "yes\n1"), ("1.02", "1"), ("1 2", "1"), (str(10**18 + 1), str(10**18)), ("nan", "1")]
    results = CodeTester().test("print(input())", {"public_tests_individual_io": [[[a], b] for a, b in pairs]})
    assert [case["status"] for case in results["public_tests_results"]] == [True, False, False, False, False]


@pytest.mark.parametrize("problem", [{}, {"public_tests": ["assert ("]}, {"public_tests_individual_io": [["1"]]}])
def test_missing_or_broken_tests_are_not_the_codes_fault(problem: dict[str, Any]) -> None:
    with pytest.raises(InputError, match="public_tests"):
        issue("pass", problem)


@pytest.mark.parametrize("setup", [{"max_rounds": 3}, {"timeout_error_template": "{{ error_message }}"}])
def test_a_bad_setup_is_refused_at_once(setup: dict[str, Any]) -> None:
    with pytest.raises(WiringError, match=next(iter(setup))):
        CodeTester(debugging_setup=setup)


@pytest.mark.needs("shared")
def test_humaneval_references_pass_and_empty_bodies_fail() -> None:
    benchmark = runpy.run_path(str(ROOT / "benchmarks/humaneval.py"))
    problems = benchmark["read_problems"](HUMANEVAL)[::16]  # The benchmark's --check-tester does all 164.
    assert benchmark["check_tester"](problems) == (11, 0)
    assert benchmark["as_sample"](problems[0])["public_tests"][0].endswith("([1.0, 2.0, 3.0], 0.5) == False")
    assert benchmark["wilson"](10, 40) == pytest.approx((0.1419, 0.4019), abs=1e-4)


@pytest.mark.parametrize("ending", ["", 'if __name__ == "__main__":\n    check(add)'])
def test_a_test_that_never_runs_its_checks_is_refused(ending: str) -> None:
    defined = "META = {}\ndef check(candidate):\n    assert candidate(1, 2) == 3\n"
    with pytest.raises(InputError, match="any code would pass"):
        CodeTester().test("add = max", {"public_tests": defined + ending})
    assert not CodeTester().test("add = max", {"public_tests": defined + "check(add)"})["all_tests_passed"]
