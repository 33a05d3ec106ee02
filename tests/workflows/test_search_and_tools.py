import json

import numpy
import pytest
from hypothesis import given as for_all
from hypothesis import settings, strategies
from support.sites import Site, page
from support.workflows import echo, file, given, out, ref, task

from flock import FlockError, InputError, ModelError
from flock.models.embeddings import Embedder
from flock.testing import ScriptedModel, tool_call
from flock.workflows import (
    CustomTool,
    Edge,
    HttpMethod,
    HttpRequestTool,
    LlamaParser,
    NousParser,
    OpenAIParser,
    Operator,
    Output,
    OutputType,
    Search,
    WorkflowBuilder,
    load,
    run,
    to_flock,
)
from flock.workflows.store import split

NOTES = [
    "The coffee machine is descaled every Friday.",
    "Bicycles go in the basement of the building.",
    "Expense reports are due on the fifth of the month.",
    "Fire drills take place in March and September.",
]
INSERTS = [out("insert", value=note) for note in NOTES]


def with_notes(**memory):
    builder = WorkflowBuilder(**memory)
    builder.generative_step(prompt="go", outputs=[Output(type=OutputType.INSERT, key="", value=n) for n in NOTES])
    return builder


def passages(text):
    return [json.loads(line)["passage"] for line in text.splitlines()]


@pytest.mark.parametrize(
    ("query", "memory", "best"), [("q", {"q": "where to park my bike"}, 1), ("an espresso maker", {}, 0)]
)
@pytest.mark.needs("embedder")
def test_a_search_input_gives_the_same_from_a_saved_file(query, memory, best, tmp_path, dria):
    builder = with_notes(**memory)
    builder.generative_step(prompt=f"{{{{{query}}}}}", inputs=[Search.new(query=query, required=True)])
    builder.flow([Edge(source="0", target="1"), Edge(source="1", target="_end")])
    builder.set_max_steps(2)
    found = run(builder, model=echo())
    assert len(passages(found)) == 3 and passages(found)[0] == NOTES[best]
    builder.build().save(path := tmp_path / "saved.json")
    assert dria.validate_workflow_json(path.read_text())
    assert dria.validate_workflow_json(builder.build().model_dump_json(exclude_unset=True, exclude_none=True))
    assert [task.operator for task in load(path).tasks] == ["generation", "search", "generation", "end"]
    assert run(path, model=echo()) == found


def test_a_required_search_fails_on_an_empty_store():
    workflow = file(task("a", "<{q}>", [given("q", "search")]))
    for form in (workflow, load(workflow).to_dict()):
        with pytest.raises(InputError, match="nothing has been inserted"):
            run(form, model=echo())
    assert run(file(task("a", "<{q}>", [given("q", "search", required=False)])), model=echo()) == "<>"


@pytest.mark.needs("embedder")
def test_search_step_stays_in_the_store_whatever_the_query_looks_like():
    builder = with_notes(q='{"query": "money to claim back"}')
    builder.search_step("{{q}}", n_results=2)
    builder.flow([Edge(source="0", target="1"), Edge(source="1", target="_end")])

    def search(query: str) -> str:
        raise AssertionError("It went to the web.")

    found = passages(run(builder.build_to_dict(), model=echo(), tools=[search]))
    assert len(found) == 2 and found[0] == NOTES[2]


def test_a_web_search_keeps_its_values_as_text(monkeypatch):
    builder = WorkflowBuilder(q='a", "lang": "xx\n')
    builder.search_step("{{q}}", "news")
    with Site({"/news": page('{"news": []}', "application/json")}) as site:
        monkeypatch.setenv("SERPER_API_KEY", "key")
        monkeypatch.setenv("SERPER_BASE_URL", site.url)
        assert run(builder) == '{"news":[]}'
    assert json.loads(site.requests[0].body) == {"q": 'a", "lang": "xx\n', "hl": "en", "num": 5}


@pytest.mark.parametrize(
    ("value", "expected", "holds"), [("", NOTES[1], True), (NOTES[1], "", True), ("", "Bikes are fun.", False)]
)
@pytest.mark.needs("embedder")
def test_have_similar_looks_in_the_store(value, expected, holds):
    condition = {"input": ref("string", value), "expression": "HaveSimilar", "expected": expected, "target_if_not": "b"}
    steps = [{"source": "a", "target": "end", "condition": condition}, {"source": "b", "target": "end"}]
    result = to_flock(file(task("a", outputs=INSERTS), task("b"), steps=steps), echo()).run()
    assert (result.run.path == ["a"]) is holds


@pytest.mark.needs("embedder")
def test_json_can_be_inserted_and_a_tiny_text_is_reported():
    workflow = file(task("a", outputs=[out("insert"), out("insert", value="tiny")]), task("b", operator="search"))
    with pytest.warns(UserWarning, match="'tiny' was not inserted"):
        found = run(workflow, model=ScriptedModel([{"note": NOTES[0]}]))
    assert passages(found) == [f'{{"note":"{NOTES[0]}"}}']


@settings(max_examples=60, deadline=None, derandomize=True)
@for_all(strategies.lists(strategies.tuples(strategies.integers(0, 230), strategies.sampled_from(["", ".", "\n"]))))
def test_passages_are_short_and_lose_no_word(shapes):
    words = [f"w{index}{'x' * length}{end}" for index, (length, end) in enumerate([(30, ""), *shapes])]
    pieces = split(" ".join(words))
    assert all(25 <= len(piece) <= 250 for piece in pieces)
    assert all(any(word.strip() in piece for piece in pieces) for word in words)


@pytest.mark.needs("embedder")
def test_the_embedder_gives_unit_vectors_in_order():
    texts = ["A long sentence about dogs that bark at night.", "cat", "A puppy is barking."] * 15
    vectors = Embedder().embed(texts)
    assert vectors.shape == (45, 384) and numpy.allclose(numpy.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert numpy.allclose(vectors[43], Embedder().embed(["cat"])[0], atol=1e-5)
    assert vectors[0] @ vectors[2] > vectors[0] @ vectors[1]


def test_a_folder_without_a_model(tmp_path):
    with pytest.raises(ModelError, match=r"lacks tokenizer\.json"):
        Embedder(f"local/{tmp_path}").embed(["a"])


def test_a_hosted_embedder_is_cached_and_keeps_its_key(tmp_path):
    def embed(request):
        texts = json.loads(request.body)["input"]
        rows = [{"object": "embedding", "index": i, "embedding": [1, int("Fire" in t)]} for i, t in enumerate(texts)]
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        return page(json.dumps({"object": "list", "data": rows, "model": "e", "usage": usage}), "application/json")

    refusal = page('{"error": {"message": "bad key sk-0123456789"}}', "application/json", 401)
    workflow = file(task("a", outputs=INSERTS), task("b", "Fire", operator="search"))
    with Site({"/v1/embeddings": embed, "/bad/embeddings": refusal}) as site:
        good, bad = (Embedder("openai/e", f"{site.url}/{path}", "sk-0123456789") for path in ("v1", "bad"))
        for _ in range(2):
            found = run(workflow, model=echo(), embedder=good, journal=tmp_path / "j.db", cache=True)
            assert passages(found)[0] == NOTES[3] and len(site.requests) == 5
        flock = to_flock(workflow, echo(), embedder=good)
        assert flock.run().run.usage.calls == 1 + 5 and flock.check().max_calls is None
        with pytest.raises(ModelError, match=r"401.*\[redacted\]"):
            run(workflow, model=echo(), embedder=bad)


def calling(site, method=HttpMethod.PATCH):
    builder = WorkflowBuilder()
    builder.set_tools([])
    tool = HttpRequestTool(name="Set Price", description="d", url=site.url, method=method, body={"price": ""})
    builder.add_custom_tool(tool)
    builder.generative_step(Operator.FUNCTION_CALLING, "go")
    return builder


def test_function_calling_runs_the_calls_and_joins_their_results(monkeypatch):
    monkeypatch.setenv("API_KEY", "ambient")
    calls = [tool_call("set_price", price="1"), tool_call("set_price", price="2")]
    with Site({"/": lambda request: page(f"set {request.body.decode()}", status=500)}) as site:
        text = run(calling(site), model=ScriptedModel([calls]), allow_private=True)
        monkeypatch.setenv("FLOCK_ALLOW_PRIVATE", site.host)
        assert run(calling(site, HttpMethod.GET), model=ScriptedModel(calls[:1])) == "set "
        assert run(calling(site), model=ScriptedModel(["No tool fits."])) == ""
    assert text == 'set {"price": "1"}\nset {"price": "2"}'
    assert [r.method for r in site.requests] == ["PATCH", "PATCH", "GET"] and site.requests[2].path == "/"
    assert "ambient" not in str(site.requests)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (tool_call("set_price", price="1"), "not a public address"),
        (tool_call("set_price"), "price"),
        (tool_call("set_prize"), "Did you mean 'set_price'"),
    ],
)
def test_a_failed_tool_fails_the_task(call, message):
    with Site({}) as site:
        with pytest.raises(FlockError, match=message):
            run(calling(site), model=ScriptedModel([call]))
        builder = calling(site)
        builder.generative_step(prompt="other way")
        builder.flow([Edge(source="0", target="_end", fallback="1"), Edge(source="1", target="_end")])
        assert run(builder, model=ScriptedModel([call, "rescued"])) == "rescued"
    assert not site.requests


class Sum(CustomTool):
    name: str = "Sum Up"
    description: str = "Adds numbers."
    numbers: list[int]

    def execute(self, **kwargs):
        return sum(self.numbers) * kwargs.get("times", 1)


def test_a_raw_call_can_be_parsed_and_executed(dria):
    builder = WorkflowBuilder()
    builder.add_custom_tool(Sum(numbers=[]))
    builder.generative_step(Operator.FUNCTION_CALLING_RAW, "go")
    text = run(builder, model=(model := ScriptedModel([[tool_call("sum_up", numbers=[n, 2]) for n in (1, 5)]])))
    offered = {tool.name: tool.json for tool in model.requests[0].tools}
    assert offered.keys() == {"sum_up", "search", "scrape", "stock"}
    assert offered["sum_up"]["required"] == ["numbers"] and offered["sum_up"]["properties"].keys() == {"numbers"}
    assert [call.execute([Sum], times=2) for call in OpenAIParser().parse(text)] == [6, 14]
    assert [call.name for call in dria.OpenAIParser().parse(text)] == ["Sum Up", "Sum Up"]


@pytest.mark.parametrize(
    ("parser", "text"),
    [
        (OpenAIParser, 'So {"name": "f", "arguments": {"a": {"b": 1}}}'),
        (NousParser, '<tool_call>\n{"arguments": {"a": {"b": 1}}, "name": "f"}\n</tool_call>'),
        (LlamaParser, '<function=f>{"a": {"b": 1}}</function>'),
        (LlamaParser, '<function=f>{{"a": {"b": 1}}}</function>'),
    ],
)
def test_parsers(parser, text):
    [call] = parser().parse(text)
    assert (call.name, call.arguments.a) == ("f", {"b": 1})
    with pytest.raises(ValueError, match="None of the tools"):
        call.execute([Sum])
    with pytest.raises(ValueError, match="no valid tool call"):
        parser().parse(text[:-20])
    assert len(parser().parse('{"a": ' + "9" * 5000 + "} " + text)) == 1
    with pytest.raises(ValueError, match="more than 1,000 broken"):
        parser().parse('{"a": ?' * 1001)


def test_a_search_where_nothing_is_ever_inserted_warns():
    def searching(builder, **options):
        builder.search_step("lenses", id="find", **options)
        builder.flow(
            [
                *([Edge(source="0", target="find")] if len(builder.workflow.tasks) > 1 else []),
                Edge(source="find", target="_end"),
            ]
        )
        return builder

    futile = searching(WorkflowBuilder())
    assert "search_type" in str(to_flock(futile).check().warnings)
    with pytest.warns(UserWarning, match="To search the web"):
        assert run(futile) == ""
    assert to_flock(file(task("a", "lenses", operator="search"))).check().warnings
    for useful in (searching(with_notes()), searching(WorkflowBuilder(), search_type="search")):
        assert to_flock(useful).check().warnings == []
