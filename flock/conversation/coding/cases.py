"""The two kinds of test, each run in a sandbox of its own."""

from __future__ import annotations

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, TypedDict

from flock.tools.sandbox import Execution, Sandbox

_TOLERANCE = Decimal("0.01")


class CaseResult(TypedDict):
    status: bool
    input: str
    expected_output: str
    generated_output: str | None
    """None after a crash."""
    error_message: str | None


class TimedOut(Exception):
    pass


def compilation_error(sandbox: Sandbox, code: str) -> str | None:
    return _in_harness(sandbox, {"code": code, "test": None}).get("compilation_error")


def run_io_case(sandbox: Sandbox, code: str, lines: str | Sequence[str], expected: str) -> CaseResult:
    given = lines if isinstance(lines, str) else "\n".join(lines)
    done = sandbox.run(code, given.removesuffix("\n") + "\n")
    return CaseResult(
        status=done.ok and same_output(done.stdout, expected),
        input=given,
        expected_output=expected,
        generated_output=done.stdout.rstrip("\n") if done.ok else None,
        error_message=None if done.ok else _crash(done),
    )


def run_assertions(sandbox: Sandbox, code: str, setup: str, test: str) -> CaseResult:
    verdict = _in_harness(sandbox, {"code": code, "setup": setup, "test": test})
    return CaseResult(
        status=verdict.get("status", False),
        input=verdict.get("input") or test,
        expected_output=verdict.get("expected_output", "the assertion holds"),
        generated_output=verdict.get("generated_output"),
        error_message=verdict.get("error_message") or verdict.get("compilation_error"),
    )


def same_output(generated: str, expected: str) -> bool:
    """Token by token, whatever the case and the spacing."""
    got = generated.lower().split()
    wanted = expected.lower().split()
    return len(got) == len(wanted) and all(map(_same_token, got, wanted))


def _same_token(got: str, wanted: str) -> bool:
    # Decimal, because as floats two large integers that differ by one are equal.
    with suppress(ArithmeticError):
        return got == wanted or abs(Decimal(got) - Decimal(wanted)) < _TOLERANCE
    return False


def _in_harness(sandbox: Sandbox, job: dict[str, Any]) -> dict[str, Any]:
    marker = secrets.token_hex(16)
    harness = Path(__file__).with_name("harness.py").read_text(encoding="utf-8")
    done = sandbox.run(harness, json.dumps(job | {"marker": marker}))
    if done.ok and len(parts := done.stdout.split(marker)) == 3:
        return json.loads(parts[1])  # type: ignore[no-any-return]
    return {"error_message": _crash(done) or "The program exited before the test had ended."}


def _crash(done: Execution) -> str:
    if done.exceeded == "time":
        raise TimedOut
    return f"{done.stderr}\n{done.failure}".strip() if done.exceeded else done.stderr.strip() or done.failure
