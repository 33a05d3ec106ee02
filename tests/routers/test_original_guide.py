"""The examples of the original router guide, read in place and run with their gaps filled in."""

import re

import pytest
from support.agents import choice, constant

from flock import Flock
from flock.core import FlockFactory
from flock.testing import ScriptedModel

GAP = "# ... inputs/outputs ..."


@pytest.fixture
def example(shared):
    guide = (shared / "originals" / "flock-routers.txt").read_text(encoding="utf-8")
    pattern = r"^# --- .*? ---\n(.*?(?:^flock\.run.*?$|^    router=\w+\n\)))"
    blocks = re.findall(pattern, guide, re.DOTALL | re.MULTILINE)
    assert len(blocks) == 6

    def run(index, flock, fields='input="topic", output="summary",'):
        names = {"flock": flock, "FlockFactory": FlockFactory}
        exec(blocks[index].replace(GAP, fields), names)
        return names

    return run


def test_default_router(example):
    with ScriptedModel([{"summary": "Agents act."}, {"final_report": "Done."}]) as model:
        example(0, Flock(model=model))
    assert "Agents act." in model.requests[1].messages[-1]["content"]


@pytest.mark.parametrize(("index", "name"), [(1, "agent_with_llm_routing"), (2, "agent_with_agent_routing")])
def test_llm_and_agent_routers(example, index, name):
    with ScriptedModel([{"summary": "s"}, choice("editor")]) as model:
        flock = Flock(model=model, agents=[constant("editor", input="summary", edited=True)])
        assert flock.run(example(index, flock)[name], {"topic": "t"}).edited


@pytest.mark.parametrize(("status", "last"), [("pass", "publish_agent"), ("FAIL", "human_review_agent")])
def test_conditional_router(example, status, last):
    agents = [constant("publish_agent"), constant("human_review_agent")]
    flock = Flock(model=ScriptedModel([{"validation_status": status}]), agents=agents)
    validator = example(3, flock, 'output="validation_status",')["validator_agent"]
    assert flock.run(validator).run.path == ["validator_agent", last]


def test_feedback_router(example):
    flock = Flock(model=ScriptedModel([{"result_data": "x"}]), agents=[constant("error_handler_agent")])
    assert flock.run(example(4, flock)["correctable_agent"], {"task_description": "t"}).result_data == "x"


def test_list_router(example):
    flock = Flock(model=ScriptedModel([{"chapter": letter} for letter in "abcde"]))
    assert flock.run(example(5, flock)["chapter_agent"], {"book_topic": "t"}).chapters == list("abcde")
