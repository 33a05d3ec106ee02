"""What the tester found, as text for a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flock.conversation.templates import render, variables
from flock.errors import WiringError, nearest
from flock.tools.sandbox.sandbox import clip

_LONGEST_VALUE = 1000
_MOST_FAILURES = 10
_CASE = "Input:\n{{ test_input }}\nExpected output:\n{{ expected_output }}\nActual output:\n{{ generated_output }}"
_DEFAULTS: dict[str, Any] = {
    "compilation_error_template": "The code does not compile:\n{{ error_message }}",
    "timeout_error_template": "The code ran out of time. It is too slow, or it never ends.",
    "runtime_error_template": "The code crashed on this test:\n{{ test_input }}\n{{ error_message }}",
    "single_test_error_message": True,
    "single_test_error_template": f"The code gives a wrong answer.\n{_CASE}",
    "all_tests_header": "The code gives wrong answers.",
    "test_error_template": "Failure {{ idx }}\n" + _CASE,
    "tests_separator": "\n\n",
}


def complete_setup(setup: Mapping[str, Any] | None) -> dict[str, Any]:
    """A `debugging_setup` with the defaults filled in. Raises `WiringError` for a key or template that cannot work."""
    if not isinstance(setup, Mapping | None):
        raise WiringError(f"debugging_setup is a dict of templates, not {setup!r}.")
    for key, template in (setup or {}).items():
        if key not in _DEFAULTS:
            raise WiringError(f"debugging_setup has no key {key!r}. {nearest(str(key), _DEFAULTS)}")
        if key != "single_test_error_message":
            owner = f"debugging_setup[{key!r}]"
            offered = variables(_DEFAULTS[key], owner)
            if unknown := [name for name in variables(template, owner) if name not in offered]:
                raise WiringError(f"{owner} has no variable {unknown[0]!r}. {nearest(unknown[0], offered)}")
    return _DEFAULTS | dict(setup or {})


def describe_issue(results: Mapping[str, Any], setup: Mapping[str, Any]) -> str:
    """The first that applies: no compilation, a time-out, a crash, wrong output. It reads the public tests only."""

    def fill(key: str, **values: Any) -> str:
        clipped = {name: clip(v, _LONGEST_VALUE) if isinstance(v, str) else v for name, v in values.items()}
        return render(setup[key], clipped, "The tester")

    if not results["compilation_status"]:
        return fill("compilation_error_template", error_message=results["compilation_error_message"])
    if results["timeout_error"]:
        return fill("timeout_error_template")
    failed = [{"test_input": case["input"], **case} for case in results["public_tests_results"] if not case["status"]]
    if crashed := [case for case in failed if case["generated_output"] is None]:
        return fill("runtime_error_template", **crashed[-1])
    if setup["single_test_error_message"]:
        return fill("single_test_error_template", **failed[0])
    each = [fill("test_error_template", idx=idx, **case) for idx, case in enumerate(failed[:_MOST_FAILURES], 1)]
    separator: str = setup["tests_separator"]
    return f"{fill('all_tests_header')}\n{separator.join(each)}"
