import itertools
import random
import re

import pytest
from support.agents import Py, choice, constant
from support.pages import HOSTILE, Page

from flock import AgentError, Flock, FlockAgent, Limits
from flock.agents import HumanAgent, MapAgent
from flock.messages import Usage
from flock.routers import ConditionalRouter, DefaultRouter, FeedbackRetryRouter, LLMRouter
from flock.testing import ScriptedModel, tool_call


def drawn(value):
    return Page(value._repr_html_())


def to(name):
    return DefaultRouter(hand_off=name)


def test_a_flock_shows_its_routers_on_the_edges():
    rule = ConditionalRouter(condition_context_key="n", expected_number=1, success_agent="one")
    first = constant("first", n=1, router=FeedbackRetryRouter() | rule | to("other"))
    page = drawn(Flock("numbers", agents=[first, constant("one", x=1), constant("other", x=2)]))
    for label in ("retry FeedbackRetryRouter", "1 ConditionalRouter", "DefaultRouter", "checked"):
        assert label in page.text
    assert page.count("fl-agent") == 3


def test_the_checks_findings_are_marked_and_listed():
    page = drawn(Flock(agents=[constant("first", x=1, router=to("secnod")), constant("second", x=1)]))
    assert (page.count("fl-node", "fl-problem"), page.count("fl-node", "fl-warning")) == (1, 1)
    assert page.count("fl-missing") == 1
    assert "hands off to 'secnod'" in page.text and "'second' is unreachable" in page.text


def test_odd_flocks_are_drawn():
    assert "no agents yet" in drawn(Flock()).text
    assert "no targets declared" in drawn(Flock(agents=[constant("a", x=1, router=to(lambda c, r: None))])).text
    assert drawn(Flock(agents=[MapAgent("again", agent="again")])).count("fl-calls") == 1


def test_a_large_graph_is_cut_with_a_note():
    chain = [constant(f"a{n}", x=1, router=to(f"a{n + 1}") if n < 299 else None) for n in range(300)]
    page = drawn(Flock(agents=chain))
    assert page.count("fl-agent") == 60 and "The graph is cut" in page.text
    assert (
        "The graph is cut" in drawn(Flock(agents=[constant(f"a{n}", x=1, router=LLMRouter()) for n in range(30)])).text
    )


@pytest.mark.parametrize("seed", range(25))
def test_no_two_nodes_overlap_and_all_are_in_the_picture(seed):
    chance = random.Random(seed)
    names = [f"a{n}" + "x" * chance.randrange(20) for n in range(chance.randint(1, 12))]
    routers = [LLMRouter(candidates=chance.sample(names, min(len(names), chance.randint(1, 3)))) for _ in names]
    page = drawn(Flock(agents=[constant(name, x=1, router=r) for name, r in zip(names, routers, strict=True)]))
    boxes = [[float(a[key]) for key in ("x", "y", "width", "height")] for tag, a in page.elements if tag == "rect"]
    (size,) = (found for tag, found in page.elements if tag == "svg")
    assert page.count("fl-agent") == len(names)
    for x, y, width, height in boxes:
        assert 0 <= x <= int(size["width"]) - width and 0 <= y <= int(size["height"]) - height
    for (x, y, w, h), (x2, y2, w2, h2) in itertools.combinations(boxes, 2):
        assert x + w <= x2 or x2 + w2 <= x or y + h <= y2 or y2 + h2 <= y


def test_a_step_opens_to_its_prompt_reply_tools_decision_and_reuse():
    def stock(item: str) -> int:
        return 41

    clerk = FlockAgent(
        "clerk", description="Count them.", input="question", output="n: int", tools=[stock], pure=True,
        router=LLMRouter(candidates=["done"]),
    )  # fmt: skip
    model = ScriptedModel(
        [tool_call("stock", item="kettle"), {"n": 41}, choice("done", 0.87)], usage=Usage(1, 10, 5, 0.5)
    )
    flock = Flock(model=model, agents=[clerk, constant("done", answer="Plenty")], cache=True)
    text = drawn(flock.run("clerk", {"question": "How many?"})).text
    for part in ("answer Plenty", "question How many?", "system Count them.", 'arguments {"item":"kettle"}'):
        assert part in text
    for part in ("result 41", 'reply {"n":41}', "confidence 0.87", "It fits.", "45 tokens", "clerk 1 0 3 30 15 $1.50"):
        assert part in text
    assert "Reused" not in text
    assert "Reused from the step cache" in drawn(flock.run("clerk", {"question": "How many?"})).text


def test_paused_failed_and_unsure_runs_say_so():
    person = HumanAgent("person", description="Go ahead?", output="ok: bool")
    assert re.search(r"paused .* person asks .* Go ahead\?", drawn(Flock().run(person)).text)
    with pytest.raises(AgentError) as failure:
        Flock(agents=[constant("a", x=1, router=to(Py("b", work=lambda _: 1 / 0)))]).run()
    assert "The run stopped at b" in drawn(failure.value.run).text
    doubter = constant("a", x=1, router=LLMRouter(candidates=[constant("b", y=1)]))
    assert "ended as unsure" in drawn(Flock(model=ScriptedModel([choice("b", 0.1)])).run(doubter)).text


def test_text_stays_text():
    asker = FlockAgent("asker", description=HOSTILE, input="text", output="text", router=LLMRouter(candidates=["last"]))
    last = Py("last", "text", "text", lambda inputs: inputs)
    model = ScriptedModel([{"text": HOSTILE}, choice("last") | {"reasoning": HOSTILE}] * 2)
    flock = Flock(HOSTILE, model=model, agents=[asker, last])
    for value in (
        flock,
        flock.run(input={"text": HOSTILE}, run_id=HOSTILE),
        flock.run_batch(inputs=[{"text": HOSTILE}]),
    ):
        page = drawn(value)
        assert page.is_inert and page.count("mathjax_ignore") == 1
        assert HOSTILE in page.text


def test_any_value_can_be_drawn():
    looped = []
    looped.append(looped)
    values = {"looped": looped, "thing": object(), "data": b"\xff" * 9, "half": "\ud800", "keys": {(1, 2): {3}}}
    html = Flock().run(constant("odd", **values, items=[1], nothing=None, big=10**500))._repr_html_()
    assert html.encode() and "9 bytes" in html and "\\ud800" in html


def test_large_runs_and_values_are_cut_with_a_note():
    each = MapAgent("each", agent=Py("echo", "item", "text", lambda inputs: {"text": "x" * 5000}))
    html = Flock().run(each, {"items": list(range(3000))})._repr_html_()
    page = Page(html)
    assert (len(page.steps), page.steps[-1]) == (51, "0/0/2999/0")
    assert "2,950 steps not shown" in page.text and "3,000 more characters" in page.text and "3,000 items" in page.text
    assert len(html) < 300_000


def test_many_fan_outs_share_one_allowance():
    again = DefaultRouter(hand_off=lambda context, _: "each" if len(context.history) < 29 else None)
    each = MapAgent("each", agent=constant("one", x=1), router=again)
    assert len(drawn(Flock(limits=Limits(max_steps=None)).run(each, {"items": [0] * 30})).steps) == 150


def test_drawing_uses_up_no_iterator():
    result = Flock(agents=[constant("first", rows=iter([1, 2]))]).run()
    assert "list_iterator" in drawn(result).text
    assert list(result.rows) == [1, 2]
