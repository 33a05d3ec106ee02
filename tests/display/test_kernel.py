"""In a real Jupyter kernel."""

import re
import textwrap
from itertools import islice
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from support.needs import need
from support.pages import Page

from flock.models.embeddings import Embedder

NOTEBOOKS = Path(__file__).parents[2] / "examples/notebooks"
LAST_SEEN = {
    "5_patterns": "carry_out",
    "1_first_steps": "104 NaN NaN failed",
    "2_composing_routers": "reply Thank you. It is on its way.",
    "3_debugging_with_fork_and_cache": "True, []), ('add_up', False, ['code']), ('confirm', True, [])], 0",
    "4_cascade": "triage: 150 request(s)",
}
PRELUDE = """
    import asyncio, pandas
    from flock import *
    from flock.routers import DefaultRouter
    from flock.testing import ScriptedModel
    model, blocked = ScriptedModel(lambda request: {"text": "paid for"}), True

    @agent(output="done")
    async def wait(text: str) -> str:
        while blocked:
            await asyncio.sleep(0.01)
        return text

    write = FlockAgent("write", output="text", router=DefaultRouter(hand_off=wait))
"""


class Kernel:
    def __init__(self, manager, client):
        self._manager, self._client = manager, client

    def run(self, code, interrupt_at=None):
        """The cell's value or error as text. `shown` then lists each display's states."""
        self.shown, ending = {}, []

        def hear(message):
            nonlocal interrupt_at
            kind, content = message["msg_type"], message["content"]
            if kind in ("display_data", "update_display_data"):
                text = Page(content["data"]["text/html"]).text
                self.shown.setdefault(content["transient"]["display_id"], []).append(text)
                if interrupt_at and interrupt_at in text:
                    interrupt_at = None
                    self._manager.interrupt_kernel()
            elif kind in ("execute_result", "error"):
                ending.append(content.get("ename") or content["data"]["text/plain"])

        self._client.execute_interactive(textwrap.dedent(code), output_hook=hear, timeout=90, stop_on_error=False)
        return "".join(ending)


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    manager, client = start_new_kernel(cwd=tmp_path_factory.mktemp("kernel"))
    yield Kernel(manager, client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(started):
    assert started.run(PRELUDE) == ""
    return started


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path, request, monkeypatch):
    if path.stem == "4_cascade":
        need("embedder")
        with (request.getfixturevalue("shared") / "data/cascades/banking77-gpt.csv").open(encoding="utf-8") as file:
            (tmp_path / "some.csv").write_text("".join(islice(file, 151)), encoding="utf-8")
        monkeypatch.setenv("BANKING77", "some.csv")
        Embedder().embed(["A first use announces its download."])
    notebook = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output for output in outputs if "data" not in output] == []  # IPython only prints a drawing's error.
    pages = [Page(output.data.get("text/html") or output.data["text/plain"]) for output in outputs]
    assert sum(page.count("flock") for page in pages) >= 3 and all(page.is_inert for page in pages)
    assert LAST_SEEN[path.stem] in pages[-1].text


def test_the_cache_sees_an_edited_function_and_its_helper(kernel):
    cell = """
        @agent(output="n", pure=True)
        def scale(x: int) -> int:
            return helper(x) * {}
        flock.add_agent(scale)
    """
    look = "r = flock.run('scale', {'x': 1}); r.n, r.run.steps[0].reused"
    kernel.run("flock = Flock(cache=True)\ndef helper(x): return x")
    for edit, seen in [
        (cell.format(2), "(2, False)"),
        (cell.format(2), "(2, True)"),
        (cell.format(3), "(3, False)"),
        ("def helper(x): return x + 1", "(6, False)"),
        ("def helper(x): return x", "(3, True)"),
    ]:
        kernel.run(edit)
        assert kernel.run(look) == seen


def test_the_cache_sees_an_edited_class_in_a_flock_that_is_built_again(kernel):
    cell = """
        from pydantic import BaseModel
        class Part(BaseModel):
            text: str
        class Out(BaseModel):
            part: Part
        class Writer(FlockAgent[Part, Out]):
            "{}"
        model = ScriptedModel([{{"part": {{"text": "hi"}}}}])
        r = Flock(model=model, agents=[Writer()], journal="classes.db", cache=True).run(input={{"text": "t"}})
        type(r.part) is Part, r.run.usage.calls, r.run.steps[0].changed
    """
    assert kernel.run(cell.format("Be brief.")) == "(True, 1, ['new'])"
    assert kernel.run(cell.format("Be brief.")) == "(True, 0, [])"
    assert kernel.run(cell.format("Be kind.")) == "(True, 1, ['instructions'])"


@pytest.mark.parametrize("call", ["flock.run()", "await flock.run_async()"], ids=["blocking", "awaited"])
def test_an_interrupted_run_says_how_to_resume_and_repeats_no_call(kernel, call):
    kernel.run("flock = Flock(model=model, agents=[write], journal='runs.db')")
    assert kernel.run(call, interrupt_at="1 step wait 1 model call") in ("KeyboardInterrupt", "CancelledError")
    (states,) = kernel.shown.values()
    resume = re.search(r"stopped .* Go on with (flock.resume\(.*\))\.", states[-1])[1]
    assert kernel.run(f"blocked = False\n{resume}.done, len(model.requests)") == "('paid for', 1)"


def test_without_a_journal_an_interrupt_says_what_to_add(kernel):
    assert kernel.run("Flock(model=model).run(write)", interrupt_at="wait") == "KeyboardInterrupt"
    (states,) = kernel.shown.values()
    assert "cannot be resumed" in states[-1] and "Flock(journal=" in states[-1]


def test_a_batch_has_one_display_and_goes_on_after_an_interrupt(kernel):
    kernel.run("""
        @agent(output="done")
        async def some(n: int) -> int:
            seen.append(n)
            while n >= 3 and blocked:
                await asyncio.sleep(0.01)
            return n
        seen, flock = [], Flock(agents=[some], journal="batch.db")
    """)
    cell = "flock.run_batch(inputs=pandas.DataFrame({'n': range(6)}), batch_id='b').to_pandas().done.tolist()"
    assert kernel.run(cell, interrupt_at="3 of 6 rows") == "KeyboardInterrupt"
    (states,) = kernel.shown.values()
    assert "batch_id" in states[-1]
    assert kernel.run(f"blocked = False; seen.clear()\n{cell}, sorted(seen)") == "([0, 1, 2, 3, 4, 5], [3, 4, 5])"


def test_progress_can_be_turned_off(kernel):
    kernel.run("""
        import os, unittest.mock
        with unittest.mock.patch.dict(os.environ, FLOCK_PROGRESS="0"):
            Flock(model=model, limits=Limits(max_time=0.8)).run(write)
    """)
    assert kernel.shown == {}
    assert kernel.run("Flock(model=model, limits=Limits(max_time=0.8)).run(write)") == "LimitError"
    assert [states[-1].split()[0] for states in kernel.shown.values()] == ["failed"]
