import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from support.servers import KEY, OpenAIServer, http_error, truncated

from flock import AgentError, Flock, FlockAgent, FlockRouter, HandOffRequest, LimitError, Limits, ModelError, agent
from flock.agents import HumanAgent, MapAgent
from flock.routers import DefaultRouter
from flock.testing import ScriptedModel, tool_call

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Traces:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("app").start_as_current_span

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, name):
        return next(span for span in self.spans if span.name == name)

    def tree(self, parent=None, depth=0):
        children = [span for span in self.spans if (span.parent and span.parent.span_id) == parent]
        return [line for s in children for line in ("  " * depth + s.name, *self.tree(s.context.span_id, depth + 1))]

    def everything(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def traces(monkeypatch):
    """A provider can be set only once in a process, so this one is lent and taken back."""
    traces = Traces()
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", traces.provider)
    monkeypatch.delenv(CONTENT, raising=False)
    return traces


def asker(model, **options):
    return Flock("desk", model=model, agents=[FlockAgent("ask", input="question", output="answer", **options)])


def failing_lookup(word: str) -> str:
    raise KeyError(f"private-error {KEY}")


def run_with_a_failing_tool():
    model = ScriptedModel([tool_call("failing_lookup", word="private-word"), {"answer": "private-answer"}])
    asker(model, tools=[failing_lookup]).run(input={"question": "private-question"})


@pytest.mark.parametrize("way", ["blocking", "async", "stream", "batch"])
def test_spans_nest_between_the_applications_own(traces, way):
    def lookup(word: str) -> str:
        with traces.span("database"):
            return word

    @agent(output="loud")
    def shout(answer: str) -> str:
        with traces.span("own work"):
            return answer.upper()

    model = ScriptedModel([tool_call("lookup", word="a"), {"answer": "b"}], name="mistral/small")
    flock, given = asker(model, tools=[lookup], router=DefaultRouter(hand_off=shout)), {"question": "?"}
    with traces.span("request"):
        {
            "blocking": lambda: flock.run(input=given),
            "async": lambda: asyncio.run(flock.run_async(input=given)),
            "stream": lambda: list(flock.stream(input=given)),
            "batch": lambda: list(flock.run_batch(inputs=[given])),
        }[way]()
    assert traces.tree() == [
        "request",
        "  invoke_workflow desk",
        "    invoke_agent ask",
        "      chat small",
        "      execute_tool lookup",
        "        database",
        "      chat small",
        "    invoke_agent shout",
        "      own work",
    ]
    assert traces.named("chat small").attributes["gen_ai.provider.name"] == "mistral_ai"
    assert traces.named("invoke_agent ask").attributes["flock.route.next_agent"] == "shout"


def test_a_fan_outs_items_are_children_of_its_step(traces):
    each = MapAgent("each", agent=FlockAgent("one", input="item", output="answer"))
    Flock(model=ScriptedModel(lambda _: {"answer": "a"}), agents=[each]).run(input={"items": ["a", "b"]})
    assert traces.tree()[1:] == ["  invoke_agent each", *["    invoke_agent one", "      chat scripted"] * 2]


def test_a_call_carries_the_conventions_attributes(traces, journal):
    with OpenAIServer([{"answer": "a"}, truncated("{")]) as server:
        flock = asker(server.model("openai/gpt-4o-mini"))
        flock.journal = journal
        usage = flock.run(input={"question": "?"}, session="ann").run.usage
        with pytest.raises(ModelError):
            flock.run(input={"question": "?"})
    whole, cut = (span for span in traces.spans if span.name == "chat gpt-4o-mini")
    assert whole.kind is trace.SpanKind.CLIENT
    assert {name: value for name, value in whole.attributes.items() if name.startswith("gen_ai.")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.agent.name": "ask",
        "gen_ai.conversation.id": "ann",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.response.model": "gpt-4o-mini",
        "gen_ai.output.type": "json",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }
    assert whole.attributes["flock.cost"] == usage.cost > 0
    assert cut.attributes["gen_ai.response.finish_reasons"] == ("length",)


@pytest.mark.parametrize("setting", ["", "false", "NO_CONTENT", "EVENT_ONLY"])
def test_content_and_error_messages_are_left_out(traces, monkeypatch, setting):
    monkeypatch.setenv(CONTENT, setting)
    run_with_a_failing_tool()
    with pytest.raises(AgentError):
        Flock(agents=[agent(failing_lookup)]).run(input={"word": "private-word"})
    assert "private" not in traces.everything()
    failed = {span.name: span.attributes["error.type"] for span in traces.spans if not span.status.is_ok}
    assert failed == {
        "execute_tool failing_lookup": "tool_error",
        "invoke_workflow flock": "AgentError",
        "invoke_agent failing_lookup": "AgentError",
    }


@pytest.mark.parametrize("setting", ["true", "SPAN_ONLY", "span_and_event"])
def test_content_comes_when_asked_for_but_keys_do_not(traces, monkeypatch, setting):
    monkeypatch.setenv(CONTENT, setting)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run_with_a_failing_tool()
    last = traces.spans[-1].attributes
    kinds = [(m["role"], m["parts"][0]["type"]) for m in json.loads(last["gen_ai.input.messages"])]
    assert kinds == [("system", "text"), ("user", "text"), ("assistant", "tool_call"), ("tool", "tool_call_response")]
    assert "private-answer" in json.loads(last["gen_ai.output.messages"])[0]["parts"][0]["content"]
    assert "private-error" in traces.named("execute_tool failing_lookup").status.description
    assert KEY not in traces.everything()
    used = {name for span in traces.spans for name in span.attributes if name.startswith("gen_ai.")}
    assert used <= {name for name in vars(gen_ai_attributes).values() if isinstance(name, str)}


def test_a_key_that_a_server_repeats_is_masked(traces, monkeypatch):
    monkeypatch.setenv(CONTENT, "true")
    with OpenAIServer([http_error(401, f"Bad key {KEY}")]) as server, pytest.raises(ModelError):
        asker(server.model()).run(input={"question": "?"})
    assert traces.spans[-1].attributes["error.type"] == "ModelError"
    assert "Bad key" in traces.everything() and KEY not in traces.everything()


def test_a_value_with_no_json_form_does_not_end_the_run(traces, monkeypatch):
    monkeypatch.setenv(CONTENT, "true")
    (loop := []).append(loop)
    assert Flock(agents=[agent(lambda items: 1, name="one", output="n")]).run(input={"items": loop}).n == 1


def test_a_pause_is_no_error_and_a_resume_shows_only_new_work(traces, journal):
    person = HumanAgent("person", output="fine: bool")
    flock = asker(ScriptedModel([{"answer": "a"}]), router=DefaultRouter(hand_off=person))
    flock.journal = journal
    paused = flock.run(input={"question": "?"}, session="ann")
    assert all(span.status.is_ok for span in traces.spans)
    assert [span.attributes.get("flock.status") for span in traces.spans] == ["paused", None, None, "paused"]
    traces.exporter.clear()
    flock.resume(paused.run.id, True)
    assert traces.tree() == ["invoke_workflow desk", "  invoke_agent person"]
    run = traces.spans[0].attributes
    assert (run["flock.run.id"], run["flock.run.resumed"]) == (paused.run.id, True)
    assert run["gen_ai.conversation.id"] == "ann"


def test_a_cached_step_has_no_call(traces):
    flock = asker(ScriptedModel([{"answer": "a"}]))
    flock.cache = True
    flock.run(input={"question": "?"})
    traces.exporter.clear()
    flock.run(input={"question": "?"})
    assert traces.tree() == ["invoke_workflow desk", "  invoke_agent ask"]
    assert traces.spans[1].attributes["flock.step.reused"] is True


def test_a_handled_error_fails_its_step_only(traces):
    class Forgiving(FlockRouter):
        async def route_error(self, agent, error, context):
            return HandOffRequest(outcome="finish")

    Flock(agents=[agent(failing_lookup, router=Forgiving())]).run(input={"word": "a"})
    assert [span.attributes.get("error.type") for span in traces.spans] == [None, "KeyError"]


def test_a_time_limit_ends_every_span(traces):
    with pytest.raises(LimitError):
        asker(ScriptedModel(lambda _: asyncio.sleep(60))).run(input={"question": "?"}, limits=Limits(max_time=0.05))
    assert [span.attributes.get("flock.status") for span in traces.spans] == [None, "cancelled", "cancelled"]
    assert traces.spans[0].attributes["error.type"] == "LimitError"


def test_opentelemetry_is_neither_imported_nor_used_unless_configured():
    program = """
import sys
from flock import Flock, FlockContext, agent

@agent
def traced(context: FlockContext) -> bool:
    return context._active.scope.run.tracer is not None

run = lambda: Flock(agents=[traced]).run().traced
print(run(), "opentelemetry" in sys.modules)
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
print(run())
trace.set_tracer_provider(TracerProvider())
print(run())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "False", "False", "True"], done.stderr


def test_content_uses_up_no_iterator(traces, monkeypatch):
    monkeypatch.setenv(CONTENT, "true")
    add = agent(lambda doubled: sum(doubled), name="add", output="total")
    double = agent(lambda ns: (2 * n for n in ns), name="double", output="doubled", router=DefaultRouter(hand_off=add))
    assert Flock(agents=[double]).run(input={"ns": iter([1, 2])}).total == 6


def test_a_steps_notes_are_on_its_span_and_its_page(traces):
    flock = asker(ScriptedModel([{"answer": "a"}]))
    flock.model.context_tokens = lambda: 1000
    flock.agents["ask"].cut_inputs = True
    result = flock.run(input={"question": "word " * 9000})
    assert "shortened" in traces.spans[1].attributes["flock.note.left_out"] and "shortened" in result._repr_html_()
