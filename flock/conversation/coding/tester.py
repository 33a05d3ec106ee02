"""Runs a solution against a problem's tests. No model is involved."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from flock.common.values import as_list
from flock.conversation.coding.cases import CaseResult, TimedOut, compilation_error, run_assertions, run_io_case
from flock.conversation.coding.report import complete_setup, describe_issue
from flock.errors import InputError, explain
from flock.extend import Declaration, Definition, FlockAgent
from flock.tools.sandbox import Sandbox

NO_CODE = "Not available."


class _Tests(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    individual_io: list[tuple[list[str] | str, str]] | None
    assertions: list[str] | str | None
    setup_code: str | None

    @field_validator("assertions", "setup_code")
    @classmethod
    def _can_run(cls, given: list[str] | str | None, info: ValidationInfo) -> list[str] | str | None:
        try:
            programs = [ast.parse(source) for source in as_list(given or ())]
        except SyntaxError as error:
            raise ValueError(f"not Python: {error}") from None
        if info.field_name == "assertions" and any(map(_is_never_run, programs)):
            raise ValueError(
                "a test only defines its checks, so any code would pass. End it with a call such as "
                "`check(my_function)`, outside any `__main__` block"
            )
        return given

    def cases(self, sandbox: Sandbox, code: str) -> list[Callable[[], CaseResult]]:
        tests = [] if self.assertions is None else as_list(self.assertions)
        return [
            *(partial(run_io_case, sandbox, code, *case) for case in self.individual_io or ()),
            *(partial(run_assertions, sandbox, code, self.setup_code or "", test) for test in tests),
        ]


class CodeTester(FlockAgent):
    """Tests `code` on the public tests, and describes the issue if one fails."""

    input = (
        "code: str | None, public_tests_individual_io = None, public_tests = None, setup_code = None, "
        "debugging_setup = None"
    )
    output = "all_tests_passed: bool, issue_description: str | None"

    def __init__(
        self,
        name: str | None = None,
        *,
        sandbox: Sandbox | None = None,
        debugging_setup: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, **options)
        self.sandbox = sandbox or Sandbox()
        self.debugging_setup = complete_setup(debugging_setup)

    def evaluate(self, inputs: dict[str, Any]) -> dict[str, Any]:
        setup = complete_setup(self.debugging_setup | (inputs["debugging_setup"] or {}))
        results = self.test(inputs["code"], inputs)
        passed = results["all_tests_passed"]
        return {"all_tests_passed": passed, "issue_description": None if passed else describe_issue(results, setup)}

    def test(self, code: str | None, problem: Mapping[str, Any], *, hidden: bool = False) -> dict[str, Any]:
        """The raw results on the public tests, or on the hidden ones. It needs no run, and records nothing."""
        kind = "hidden" if hidden else "public"
        cases = _read_tests(problem, kind).cases(self.sandbox, code or "")
        if hidden and not cases:
            raise InputError("The problem's hidden tests are empty, so any code would pass them.")
        results: list[CaseResult] = []
        error = None
        timed_out = False
        try:
            if not code or code == NO_CODE:
                error = "No code was found. Put it in a ```python block."
            elif not (error := compilation_error(self.sandbox, code)):
                results.extend(case() for case in cases)
        except TimedOut:
            timed_out = True
        return {
            "all_tests_passed": not (error or timed_out) and all(result["status"] for result in results),
            "compilation_status": error is None,
            "compilation_error_message": error,
            "timeout_error": timed_out,
            f"{kind}_tests_results": results,
        }

    def declare_work(self, definition: Definition) -> Declaration:
        return Declaration()


def _is_never_run(test: ast.Module) -> bool:
    """Whether all that it has to check with lies in definitions, or in a `__main__` block."""
    dormant = [
        node
        for node in test.body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        or (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'")
    ]
    run = (inner for node in test.body if node not in dormant for inner in ast.walk(node))
    return bool(dormant) and not any(isinstance(node, ast.Assert | ast.Call | ast.Raise) for node in run)


def _read_tests(problem: Mapping[str, Any], kind: str) -> _Tests:
    keys = {"individual_io": f"{kind}_tests_individual_io", "assertions": f"{kind}_tests", "setup_code": "setup_code"}
    shapes = f"`{keys['individual_io']}` as [[input lines], expected output] pairs, or `{keys['assertions']}` as Python"
    try:
        tests = _Tests.model_validate({field: problem.get(key) for field, key in keys.items()})
    except ValidationError as error:
        raise InputError(f"The problem's tests cannot be read: {explain(error)}. Give {shapes}.") from None
    if tests.individual_io is None and tests.assertions is None:
        raise InputError(f"The problem has no {kind} tests. Give {shapes}.")
    return tests
