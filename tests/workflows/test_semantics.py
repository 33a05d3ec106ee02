import json

import pytest
from hypothesis import given as for_all
from hypothesis import settings, strategies
from support.needs import need
from support.servers import OpenAIServer, delayed, http_error, truncated
from support.workflows import echo, file, given, out, ref, task

from flock import InputError, LimitError, Limits, ModelError, OutputError, RoutingError
from flock.testing import ScriptedModel
from flock.workflows import Model, run, to_flock

MEMORY = {"k": "cached", "s": ["old", "new"], "o": {"b": 1, "a": "é"}, "raw": " 5\n", "none": []}


@pytest.mark.parametrize(
    ("input", "text"),
    [
        (given("x", "input"), "typed"),
        (given("x", "read", "k"), "cached"),
        (given("x", "read", "o"), '{"a":"é","b":1}'),
        (given("x", "read", "raw"), " 5\n"),
        (given("x", "read", "s", required=False), ""),
        (given("x", "pop", "s"), "new"),
        (given("x", "peek", "s"), "old"),
        (given("x", "peek", "s", index=1), "new"),
        (given("x", "peek", "s", required=False, index=2), ""),
        (given("x", "get_all", "s"), "old \nnew \n"),
        (given("x", "get_all", "k", required=False), ""),
        (given("x", "size", "s"), "2"),
        (given("x", "size", "none"), "0"),
        (given("x", "string", " 5\n"), "5"),
    ],
)
def test_inputs(input, text):
    assert run(file(task("a", "<{x}|{{x}}>", [input]), memory=MEMORY), "typed", echo()) == f"<{text}|{text}>"


@settings(max_examples=30, deadline=None, derandomize=True)
@for_all(strategies.lists(strategies.sampled_from(["{", "}", "a", "b", "{{b}}", "{a}", "\\1", '"'])).map("".join))
def test_values_are_never_templates(value):
    workflow = file(task("t", "={{a}}|{{b}}|{c}", [given("a"), given("b")]), memory={"a": value, "b": value})
    assert run(workflow, model=echo()) == f"={value}|{value}|{{c}}"


@pytest.mark.parametrize(
    ("reply", "kept"),
    [(" 5\n", "5"), ('{"b": 1, "a": [2]}', '{"a":[2],"b":1}'), ('"q"', '"q"'), ("NaN ", "NaN "), ("1e999", "1e999")],
)
def test_json_results_are_compacted(reply, kept):
    assert run(file(task("a")), model=ScriptedModel([reply])) == kept


def test_memory_is_the_runs_state():
    outputs = [out("write", "k"), out("push", "k"), out("push", "s", "{literal}")]
    flock = to_flock(file(task("a", "hi", outputs=outputs), memory=MEMORY), echo())
    for _ in range(2):
        state = flock.run().run.state
        assert (state["k"], state["flock.stack.k"]) == ("hi", ["hi"])
        assert state["flock.stack.s"] == ["old", "new", "{literal}"]


def test_the_caller_can_replace_memory():
    workflow = file(task("a", "{k}/{s}/{t}", [given("k"), given("s", "pop"), given("t", "pop")]), memory=MEMORY)
    assert run(workflow, model=echo(), memory={"k": "1", "s": "2", "t": ["x", 3]}) == "1/2/3"
    with pytest.raises(InputError, match="never reads 'kk'"):
        run(workflow, model=echo(), memory={"kk": "1"})


def test_a_value_that_only_the_caller_can_give_is_missed_before_any_call():
    with pytest.raises(InputError, match=r"needs memory=\{'topic'"):
        run(file(task("a"), task("b", inputs=[given("topic")])), model=ScriptedModel())


def branch(value, expression, expected, **options):
    condition = {"input": ref("read", "v"), "expression": expression, "expected": expected, "target_if_not": "no"}
    steps = [{"source": "a", "target": "yes", "condition": condition}]
    steps += [{"source": name, "target": "end"} for name in ("yes", "no")]
    workflow = file(task("a"), task("yes", "yes"), task("no", "no"), steps=steps, memory={"v": value})
    return run(workflow, model=echo(), **options) == "yes"


@pytest.mark.parametrize(
    ("value", "expression", "expected", "holds"),
    [
        ("Yes\n", "Equal", "Yes", True),
        ("yes", "Equal", "Yes", False),
        (" Yes", "NotEqual", "Yes", False),
        ("Yes.", "NotEqual", "Yes", True),
        ("a Yes b", "Contains", "Yes", True),
        ("a yes b", "NotContains", "Yes", True),
        ("10\n", "GreaterThan", "9", True),
        ("9", "GreaterThan", "9", False),
        ("9", "GreaterThanOrEqual", "9.0", True),
        ("-1", "LessThan", "0", True),
        ("1", "LessThanOrEqual", "0", False),
        ("many", "GreaterThan", "1", False),
        ("", "LessThan", "1", False),
        ("The cat sat on the mat.", "HaveSimilar", "the cat sat on the mat", True),
        ("Interest rates rose again.", "HaveSimilar", "the cat sat on the mat", False),
    ],
)
def test_expressions(value, expression, expected, holds):
    if expression == "HaveSimilar":
        need("embedder")
    assert branch(value, expression, expected) is holds


def test_a_failed_task_stores_nothing_keeps_its_pops_and_falls_back():
    tasks = task("a", "{s}", [given("s", "pop")], [out("push", "done")]), task("b", "rescued")
    steps = [{"source": "a", "target": "_end", "fallback": "a"}]
    workflow = file(*tasks, steps=steps, memory=MEMORY, returns={"input": ref("get_all", "done"), "to_json": True})
    with OpenAIServer([http_error(400), "fine"]) as server:
        assert run(workflow, model=server.model()) == '["fine"]'
    assert [body["messages"][0]["content"] for body in server.requests] == ["new", "old"]


def test_inputs_after_a_missing_one_are_not_popped():
    inputs = [given("s", "pop"), given("absent"), given("t", "pop", "s")]
    steps = [{"source": "a", "target": "_end", "fallback": "_end"}]
    workflow = file(task("a", inputs=inputs), steps=steps, memory=MEMORY, returns={"input": ref("size", "s")})
    assert run(workflow, model=ScriptedModel()) == "1"


@pytest.mark.parametrize("target", ["_end", "__end", "end", "stop", "edgeless"])
def test_end_markers(target):
    tasks = task("a", "hi"), task("stop", operator="end"), task("edgeless")
    steps = [{"source": "a", "target": target}, {"source": "a", "target": "dead"}]
    assert run(file(*tasks, steps=steps), model=echo()) == "hi"


def test_another_undefined_target_is_a_warning_and_then_an_error():
    flock = to_flock(file(task("write"), steps=[{"source": "write", "target": "wirte"}]), echo())
    assert flock.check().ok and "'wirte'" in flock.check().warnings[0]
    with pytest.raises(RoutingError, match="Did you mean 'write'"):
        flock.run()


def test_max_steps_counts_tasks():
    assert run(file(task("a"), task("b"), max_steps=2), model=echo()) == "go"
    with pytest.raises(LimitError, match="max_steps=1"):
        run(file(task("a"), task("b"), max_steps=1), model=echo(), limits=Limits(max_calls=9))


def test_max_time_interrupts_a_call_and_takes_no_fallback():
    steps = [{"source": "a", "target": "_end", "fallback": "_end"}]
    with OpenAIServer([delayed(600, "late")]) as server, pytest.raises(LimitError, match="max_time=1"):
        run(file(task("a"), steps=steps, max_time=1), model=server.model())


def test_max_tokens_cuts_each_call_short():
    with OpenAIServer([truncated("Once upon"), truncated("a time")]) as server:
        assert run(file(task("a"), task("b"), max_tokens=2), model=server.model()) == "a time"
    assert [body.get("max_tokens") or body["max_completion_tokens"] for body in server.requests] == [2, 2]


def test_messages_keep_their_roles():
    messages = [{"role": role, "content": "{k}"} for role in ("System", "assistant", "narrator")]
    run(file(task("a", inputs=[given("k")], messages=messages), memory=MEMORY), model=(model := echo()))
    assert model.requests[0].messages == [{"role": r, "content": "cached"} for r in ("system", "assistant", "user")]


def test_a_reply_that_breaks_the_schema_is_asked_for_again():
    schema = json.dumps({"type": "OBJECT", "properties": {"n": {"type": "INTEGER"}}, "required": ["n"]})
    assert run(file(task("a", schema=schema)), model=ScriptedModel([{"n": "x"}, {"n": 1}])) == '{"n":1}'
    with pytest.raises(OutputError, match="'n' is a required property"):
        run(file(task("a", schema=schema)), model=ScriptedModel([{}] * 3))


def process(kind, lhs=None, rhs=None):
    return {"process_type": kind, "lhs": lhs, "rhs": rhs}


@pytest.mark.parametrize(
    ("returns", "text"),
    [
        ({"input": ref("read", "absent")}, ""),
        ({"input": ref("get_all", "absent"), "to_json": True}, ""),
        ({"input": ref("read", "k"), "to_json": True, "post_process": [process("to_upper")]}, "CACHED"),
        ({"input": ref("get_all", "s"), "to_json": True, "post_process": [process("to_upper")]}, '["old","new"]'),
        ({"input": [ref("pop", "s"), ref("get_all", "s")], "to_json": True}, '["new","old \\n"]'),
        ({"input": [ref("read", "k")]}, "cached \n"),
        ({"input": ref("read", "raw"), "post_process": [process("trim_start"), process("prepend", "<")]}, "<5\n"),
        ({"input": ref("read", "raw"), "post_process": [process("trim_end"), process("append", rhs=">")]}, " 5>"),
        ({"input": ref("read", "raw"), "post_process": [process("trim"), process("replace", "5")]}, "5"),
        ({"input": ref("read", "k"), "post_process": [process("replace", "c", "K"), process("to_lower")]}, "kakhed"),
    ],
)
def test_return_values(returns, text):
    assert run(file(task("a"), memory=MEMORY, returns=returns), model=echo()) == text


def test_sample_draws_from_the_named_stack():
    def sample(name):
        return run(file(task("a", "{x}", [given("x", "string", name)], operator="sample"), memory=MEMORY))

    assert {sample("s") for _ in range(40)} == {"s: old", "s: new"}
    with pytest.raises(InputError, match="names no stack"):
        sample("k")


def test_the_old_check_operator():
    def check(expected):
        inputs = [given("__output", key="k"), given("__expected", "string", expected)]
        return run(file(task("a", inputs=inputs, operator="check"), memory=MEMORY))

    assert check(" CACHED\n") == "cached"
    with pytest.raises(OutputError, match="expected 'other'"):
        check("other")


@pytest.mark.needs("embedder")
def test_a_run_resumes_with_its_memory_and_repeats_no_call(tmp_path):
    note = "Bicycles go in the basement of the building."
    workflow = file(
        task("a", outputs=[out("insert"), out("push", "s")]),
        task("b", "{s} {bike}", [given("s", "pop"), given("bike", "search")]),
        memory=MEMORY,
    )
    with pytest.raises(ModelError):
        run(workflow, model=ScriptedModel([note, ModelError("down")]), journal=tmp_path / "j.db", run_id="r")
    result = to_flock(workflow, model := echo(), journal=tmp_path / "j.db").resume("r")
    assert result.return_value.startswith(f'{note} {{"passage":"{note}"') and len(model.requests) == 1
    assert result.run.state["flock.stack.s"] == ["old", "new"]


def test_the_step_cache_reuses_what_did_not_change(tmp_path):
    def calls(second_prompt):
        workflow = file(task("a", outputs=[out("push", "s")]), task("b", second_prompt, [given("s", "get_all")]))
        text = run(workflow, model=(model := echo()), journal=tmp_path / "j.db", cache=True)
        return text, len(model.requests)

    assert [calls("1{s}"), calls("1{s}"), calls("2{s}")] == [("1go \n", 2), ("1go \n", 0), ("2go \n", 1)]


def test_drias_model_names():
    assert to_flock(file(task("a")), Model.GPT4O).model == "openai/gpt-4o"
    assert to_flock(file(task("a")), Model.LLAMA3_1_8B).model == "ollama_chat/llama3.1:latest"


@pytest.mark.parametrize("reply", ["3.10", '{"ok": true}', "[1, 2]"])
def test_a_reply_in_json_equals_its_own_text(reply):
    condition = {"input": ref("read", "r"), "expression": "Equal", "expected": reply, "target_if_not": "nowhere"}
    steps = [{"source": "a", "target": "_end", "condition": condition}]
    workflow = file(task("a", outputs=[out("write", "r")]), steps=steps)
    assert json.loads(run(workflow, model=ScriptedModel([reply]))) == json.loads(reply)


@pytest.mark.parametrize(("value", "text"), [("x", "x \n"), (["x", 1], "x \n1 \n"), (("x",), "x \n")])
def test_the_caller_fills_a_stack_that_the_workflow_lacks(value, text):
    assert run(file(task("a", "{s}", [given("s", "get_all")])), model=echo(), memory={"s": value}) == text


def test_the_check_names_a_stack_by_its_key():
    flock = to_flock(file(task("a", "{s}", [given("s", "pop")])), echo())
    assert "looks for 's'," in str(flock.check())
    assert not flock.check(input_fields=["s"]).warnings
    mixed_up = to_flock(file(task("a", "{s}", [given("s", "pop")]), memory={"s": "cached"}), echo())
    assert "looks for 's (as a stack)'," in str(mixed_up.check())


@pytest.mark.parametrize("value", [object(), float("nan")])
def test_a_value_that_is_not_data_is_refused(value):
    workflow = file(task("a", "{k}", [given("k")]), memory={"k": "x"})
    with pytest.raises(InputError, match="'input' is neither text nor JSON"):
        run(workflow, value, echo())
    with pytest.raises(InputError, match="'k' is neither text nor JSON"):
        run(workflow, model=echo(), memory={"k": value})
