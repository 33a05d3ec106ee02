import json

import pytest
from pydantic import BaseModel
from support.workflows import echo

import flock.workflows as ours
from flock import WiringError
from flock.testing import ScriptedModel
from flock.workflows import Edge, GetAll, Insert, Operator, Push, String, WorkflowBuilder, Write, run


def generate_and_validate(package, prompt_file):
    """The same program for either package."""
    builder = package.WorkflowBuilder({"tried": ["none"]}, topic="a queue")
    builder.set_max_time(90)
    builder.set_max_tokens(750)
    builder.set_tools(["jina"])
    tool = package.HttpRequestTool(name="t", description="d", url="http://127.0.0.1:1", method=package.HttpMethod.GET)
    builder.add_custom_tool(tool)
    generation, write = package.Operator.GENERATION, package.Write.new
    verdict = package.Read.new(key="ok", required=False)
    builder.generative_step(
        id="g", path=str(prompt_file), operator=generation, inputs=[verdict], outputs=[write("vars")]
    )
    builder.generative_step(id="v", prompt="Good? {{vars}}", operator=generation, outputs=[write("ok")])
    condition = package.ConditionBuilder.build("Yes", package.Expression.EQUAL, verdict, "g")
    builder.flow([package.Edge(source="g", target="v"), package.Edge(source="v", target="_end", condition=condition)])
    builder.set_return_value("vars")
    return builder


@pytest.fixture
def prompt_file(tmp_path):
    (tmp_path / "p.md").write_text("Variables for {{topic}}\n{{ok}}")
    return tmp_path / "p.md"


def test_it_writes_what_drias_builder_writes(dria, prompt_file):
    written = generate_and_validate(ours, prompt_file).build_to_dict()
    assert written == generate_and_validate(dria, prompt_file).build_to_dict()
    assert dria.validate_workflow_json(json.dumps(written)) and ours.validate_workflow_json(json.dumps(written))


def test_it_has_all_of_drias_names(dria):
    assert set(dria.__all__) <= set(ours.__all__)


def test_every_form_of_a_workflow_runs(dria, prompt_file, tmp_path):
    for package in (ours, dria):
        builder, used = generate_and_validate(package, prompt_file), generate_and_validate(package, prompt_file)
        built = used.build()
        built.save(str(path := tmp_path / "w.json"))
        for form in (builder, builder, used, built, path, str(path), json.loads(path.read_text())):
            with ScriptedModel(["first", "No", "second", "Yes\n"]) as model:
                assert run(form, model=model) == "second"
            assert model.requests[2].messages[0]["content"] == "Variables for a queue\nNo"


class Count(BaseModel):
    n: int


def test_a_class_as_the_schema(dria):
    for package in (ours, dria):
        builder = package.WorkflowBuilder()
        builder.generative_step(package.Operator.GENERATION, "count", schema=Count, outputs=[package.Write.new("c")])
        builder.flow([package.Edge(source="0", target="_end")])
        saved = ours.load(builder).to_dict()
        assert dria.validate_workflow_json(json.dumps(saved))
        for form in (builder, saved):
            assert run(form, model=ScriptedModel([{"n": "many"}, {"n": 3}])) == '{"n":3}'


def test_inputs_are_inferred_from_the_latest_declaration():
    memory = {"a": "text", "empty": []}
    builder = WorkflowBuilder(memory, b=["item"])
    builder.generative_step(prompt="{{a}}", outputs=[Push.new("a"), Write.new("b")])
    builder.generative_step(
        prompt="{{a}}{{b}}{{c}}{{__input}}", inputs=[String.new("c", "!")], outputs=[Write.new("d")]
    )
    builder.flow([Edge(source="0", target="1"), Edge(source="1", target="_end")])
    builder.set_return_value(["d", "a"])
    assert json.loads(run(builder, "?", echo())) == ["text \ntext!?", "text \n"]
    assert builder.build() == builder.build() and memory == {"a": "text", "empty": []}


def test_a_prompt_file_saved_on_windows(tmp_path):
    (tmp_path / "p.MD").write_bytes("é\r\nb".encode("utf-8-sig"))
    builder = WorkflowBuilder()
    builder.generative_step(path=tmp_path / "p.MD")
    assert run(builder, model=echo()) == "é\nb"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.generative_step(), "needs a prompt"),
        (lambda b: b.generative_step(path="p.txt"), r"ends in \.md"),
        (lambda b: b.generative_step(path="absent.md"), "cannot be read"),
        (lambda b: b.generative_step(prompt="{{topik}}"), "Did you mean 'topic'"),
        (lambda b: b.generative_step(prompt="x", id="a"), "'a' is taken"),
        (lambda b: b.generative_step(prompt="x", inputs=[Write.new("k")]), r"inputs\[0\]\.name"),
        (lambda b: b.generative_step(Operator.FUNCTION_CALLING, "x", schema=Count), "schema"),
        (lambda b: b.generative_step(prompt="x", inputs=[GetAll.new("k")]) or b.build(), "no outgoing edge"),
        (lambda b: b.search_step("x", "images"), "search_type"),
        (lambda b: b.flow([Edge(source="a", target="b")]), "'b', which does not exist"),
        (lambda b: b.set_return_value("notes"), "No step writes"),
        (lambda b: b.set_tools(["bing"]), r"tools\[0\]"),
        (lambda b: b.set_max_steps(-1), "max_steps"),
        (lambda b: b.add_custom_tool(print), "CustomTool"),
        (lambda b: WorkflowBuilder(n=3), r"external_memory\.n"),
    ],
)
def test_mistakes(mistake, message):
    builder = WorkflowBuilder(topic="x")
    builder.generative_step(prompt="x", id="a", outputs=[Insert.new("notes")])
    with pytest.raises(WiringError, match=message):
        mistake(builder)
