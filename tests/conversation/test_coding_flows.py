from __future__ import annotations

import runpy
import textwrap
from pathlib import Path
from typing import Any

import pytest

from flock import FlockAgent, WiringError
from flock.conversation import Agent, CodeTester, DirectCodingFlow, FlowAPIModel, code_writer, coding_flock
from flock.messages import Reply
from flock.testing import ScriptedModel

pytestmark = pytest.mark.needs("sandbox")

PAGE = Path(__file__).parents[3] / "shared/originals/conversation-flows.txt"
PROBLEM = {
    "id": 7,
    "problem_description": "Write double(n).",
    "public_tests": ["assert double(3) == 6"],
    "hidden_tests": ["assert double(4321) == 8642"],
}
RIGHT, WRONG = "def double(n): return 2 * n", "def double(n): return n * n"


def fenced(code: str) -> str:
    return f"Here:\n```python\n{code}\n```\nDone."


def prompts(model: ScriptedModel) -> list[str]:
    assert "4321" not in repr(model.requests)
    return [request.messages[-1]["content"] for request in model.requests]


@pytest.fixture(params=["ours", "the page's"])
def direct(request: pytest.FixtureRequest, tmp_path: Path) -> Any:
    if request.param == "ours":
        return DirectCodingFlow
    request.getfixturevalue("shared")
    head = "class DirectCodingFlow(CodingFlow):\n"
    imports = (
        "from typing import Dict, Union\nfrom flock.conversation import Agent, CodingFlow, create_unique_id, log\n"
    )
    body = textwrap.indent(PAGE.read_text(encoding="utf-8").partition(head)[2], "    ")
    (tmp_path / "page.py").write_text(imports + head + body, encoding="utf-8")
    return runpy.run_path(str(tmp_path / "page.py"))["DirectCodingFlow"]


def cast(coder: Agent, fixer: Agent | None = None) -> dict[str, Agent]:
    return {"code_agent": coder, "code_fixing_agent": fixer or coder, "code_testing_agent": Agent(CodeTester())}


def test_the_loop_mends_code(direct: Any, tmp_path: Path) -> None:
    flow = direct(cast(Agent(code_writer())), {"single_test_error_template": "Got {{ generated_output }}"})
    with ScriptedModel([fenced(WRONG), fenced(RIGHT)]) as model:
        [state] = FlowAPIModel(flow, model=model, journal=tmp_path / "j.db").run([PROBLEM])
    assert (state["code"]["value"], state["all_tests_passed"]["value"]) == (RIGHT, True)
    assert "issue_description" not in state or state["issue_description"]["value"] is None
    assert prompts(model)[1].startswith("Got 9") and model.requests[1].messages[2]["content"] == fenced(WRONG)
    assert "code_tester" in [message.message_creator for message in state.trace("code")]
    assert not any(b"double(4321)" in file.read_bytes() for file in tmp_path.glob("j.db*") if file.is_file())


def test_the_last_code_is_the_answer_when_rounds_run_out(direct: Any) -> None:
    with ScriptedModel([fenced(WRONG), "No idea.", "Sorry.", "Still none."]) as model:
        flow = direct(cast(Agent(code_writer()), Agent(code_writer("fixer"))))
        [state] = FlowAPIModel(flow, model=model).run([PROBLEM])
    assert (state["code"]["value"], state["all_tests_passed"]["value"]) == (WRONG, False)
    assert all(text in prompts(model)[1] for text in ("Write double(n).", WRONG, "Actual output:\n9"))


def test_typed_agents_serve_too(direct: Any) -> None:
    coder = Agent(FlockAgent("coder", input="problem_description", output="code"))
    fixer = Agent(FlockAgent("fixer", input="code, issue_description", output="code"))
    [state] = FlowAPIModel(direct(cast(coder, fixer)), model=ScriptedModel([{"code": WRONG}, {"code": RIGHT}])).run(
        [PROBLEM]
    )
    assert state["code"]["value"] == RIGHT


def test_without_code_the_flow_stops(direct: Any) -> None:
    flows = FlowAPIModel(direct(cast(Agent(code_writer()))), model=ScriptedModel(["I cannot."]))
    for [state] in (flows.run([PROBLEM], dry_run=True), flows.run([PROBLEM])):
        assert state["code"]["value"] == "Not available." and "all_tests_passed" not in state


def test_a_tester_without_a_fixer_is_not_used(direct: Any) -> None:
    flow = direct({"code_agent": Agent(code_writer()), "code_testing_agent": Agent(CodeTester())})
    [state] = FlowAPIModel(flow, model=ScriptedModel([fenced(WRONG)])).run([PROBLEM])
    assert state["code"]["value"] == WRONG and "all_tests_passed" not in state


@pytest.mark.parametrize(
    "reply",
    [
        RIGHT,
        f"```\n{RIGHT}\n```",
        f"```python\n{RIGHT}",
        f"Sure: ```Python\r\n{RIGHT}\r\n```",
        f"```py\n{RIGHT}```",
        f"1. The code:\n   ```python\n   {RIGHT}\n   ```",
        f"```text\n3\n```\nthen\n```python\n{RIGHT}\n```\n```python\nprint(double(3))\n```",
    ],
)
def test_code_is_found_as_models_write_it(reply: str) -> None:
    assert coding_flock(model=ScriptedModel([reply])).run(None, PROBLEM).code == RIGHT


def test_code_survives_a_reply_that_is_cut_off() -> None:
    model = ScriptedModel([Reply(fenced(RIGHT) + " It works bec", truncated=True)])
    assert coding_flock(model=model).run(None, PROBLEM).code == RIGHT


PLANS = {
    "": [],
    "Plan-": ["THE PLAN"],
    "Plan_Reflection-": ["THE PLAN", "Final answer."],
    "Plan_Collaboration-": ["A draft", "Too vague", "THE PLAN", "Good", "FINAL ANSWER"],
    "Plan_Oracle-": [],
}
CODES = {
    "Code": ([fenced(RIGHT)], "Write double(n)."),
    "Code_Reflection": ([fenced(WRONG), fenced(RIGHT), "Final answer."], "Check your answer again"),
    "Code_Collaboration": ([fenced(WRONG), "It squares", fenced(RIGHT) + " Final answer"], "It squares"),
    "Code_Debug": ([fenced(WRONG), fenced(RIGHT)], "Actual output:\n9"),
    "Code_Debug_Collab": ([fenced(WRONG), "It squares", fenced(RIGHT)], "It squares"),
}


@pytest.mark.parametrize("code", CODES)
@pytest.mark.parametrize("plan", PLANS)
def test_the_whole_family(plan: str, code: str) -> None:
    replies, last_prompt = CODES[code]
    with ScriptedModel([*PLANS[plan], *replies]) as model:
        flock = coding_flock(plan + code, model=model)
        report = flock.check(None, PROBLEM)
        assert not report.problems and not report.warnings and report.max_calls
        result = flock.run(None, PROBLEM)
        if plan == "Plan_Oracle-":
            assert not model.requests
            result = flock.resume(result.run.id, "THE PLAN")
    assert result == {"code": RIGHT, "all_tests_passed": True if "Debug" in code else None}
    assert last_prompt in prompts(model)[-1]
    assert ("THE PLAN" in prompts(model)[len(PLANS[plan])]) == bool(plan)


@pytest.mark.parametrize(("name", "calls"), [("Code_Reflection", 2), ("Code_Debug", 2), ("Code_Debug_Collab", 3)])
def test_rounds_are_bounded(name: str, calls: int) -> None:
    result = coding_flock(name, max_rounds=2, model=ScriptedModel(lambda _: fenced(WRONG))).run(None, PROBLEM)
    assert (result.code, result.run.status, result.run.usage.calls) == (WRONG, "finished", calls)


def test_debug_reuses_the_first_call_of_code(tmp_path: Path) -> None:
    with ScriptedModel([fenced(WRONG), fenced(RIGHT)]) as model:
        flocks = [
            coding_flock(name, model=model, journal=tmp_path / "j", cache=True) for name in ("Code", "Code_Debug")
        ]
        assert [flock.run(None, PROBLEM).code for flock in flocks] == [WRONG, RIGHT]


def test_mistakes_are_named() -> None:
    with pytest.raises(WiringError, match="Code_Debug_Collab"):
        coding_flock("Debugging")
    with pytest.raises(WiringError, match="Did you mean 'code_fixing_agent'"):
        DirectCodingFlow({"code_agent": code_writer(), "code_fixer_agent": code_writer()})


def test_the_fixing_loop_takes_agents_that_are_not_wrapped(direct: Any) -> None:
    agents = {
        "code_agent": Agent(code_writer()),
        "code_fixing_agent": code_writer(),
        "code_testing_agent": CodeTester(),
    }
    [state] = FlowAPIModel(direct(agents), model=ScriptedModel([WRONG, RIGHT])).run([PROBLEM])
    assert state["code"]["value"] == RIGHT
