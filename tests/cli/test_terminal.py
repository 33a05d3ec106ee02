"""The live tree, as a terminal emulator shows it. Agents wait for files, so that the tests can look mid-run."""

import random
import re
import signal
from pathlib import Path

from flock import Address
from flock.display.tree import Tree
from flock.events import StepStarted, TextDelta, ToolCalled, ToolReturned

WAITING = """
import asyncio, os, subprocess, sys
from flock.messages import Reply, Usage
from flock.testing import ScriptedModel, tool_call

async def until(file):
    while not os.path.exists(file):
        await asyncio.sleep(0.01)
"""
TOTALS = r"{} · \d+ tokens \(\d+ in, \d+ out\) · \S+ · [\d.]+ m?s"


def start(flockctl, source, *arguments):
    flockctl.write(WAITING + source)
    return flockctl.terminal("run", "app.py", *arguments)


def without_times(lines):
    return [re.sub(r"<?[\d.]+ m?s\b", "T", line) for line in lines]


def test_steps_tools_and_text_show_live_and_then_once_with_totals(flockctl):
    terminal = start(
        flockctl,
        r"""
class Slow(ScriptedModel):
    async def complete(self, request, on_text=None):
        if len(self.requests) == 2:
            on_text('{"answer": "[red]half\x1b]0;title')
            on_text('\x07\n\x9b2Jway')
            await until("go")
        return await super().complete(request)

replies = [tool_call("expert", topic="bees"), {"fact": "They hum."}, {"answer": "Hum."}]
expert = FlockAgent("expert", input="topic", output="fact")
shout = agent(lambda answer: answer.upper(), name="shout", output="loud")
ask = FlockAgent("ask", output="answer", tools=[expert], router=DefaultRouter(hand_off=shout))
flock = Flock(model=Slow(replies, usage=Usage(1, 10, 5, 0.01)), agents=[ask])
""",
    )
    assert r'  {"answer": "[red]half\x1b]0;title\x07 \x9b2Jway' in terminal.wait_for("way", "2 calls")
    Path("go").touch()
    status, shown = terminal.finish()
    lines = without_times(terminal.lines)
    assert status == 0 and "\x07" not in shown and "\x9b" not in shown
    assert lines[:5] == [
        "✓ ask  T → shout  Hum.",
        '  └─ ✓ expert(bees)  T  {"fact":"They hum."}',
        "     └─ ✓ expert  T  They hum.",
        "✓ shout  T  HUM.",
        "loud  HUM.",
    ]
    assert lines[6:] == ["3 calls · 45 tokens (30 in, 15 out) · $0.0300 · T"]


def test_a_wide_fan_out_and_a_long_run_fit_the_screen(flockctl):
    terminal = start(
        flockctl,
        """
@agent(output="n", router=ConditionalRouter(
    condition_context_key="n", expected_number=60, success_agent="each", failure_agent="count"))
def count(n: int = 0) -> int:
    return n + 1

@agent
async def item(item: int) -> int:
    if item >= 300:
        await until("go")
    return item

flock = Flock(agents=[count, MapAgent("each", agent=item, concurrency=100)])
""",
        "--set",
        f"items={list(range(500))}",
    )
    live = terminal.wait_for("300 more ended", "more running", "0 calls")
    assert len(live) < 20 and re.fullmatch(r"… \d+ more ended", live[0])
    Path("go").touch()
    assert terminal.finish()[0] == 0
    assert sum("✓" in line for line in terminal.lines) < 20 and "running" not in "".join(terminal.lines)


def test_prints_logs_children_and_progress_bars_all_stay_whole(flockctl):
    terminal = start(
        flockctl,
        """
import logging
from tqdm import tqdm
logging.basicConfig(format="%(message)s")

@agent
async def noisy() -> int:
    await until("print")
    print("one\\ntwo", end="")
    await asyncio.sleep(0.25)
    print(" halves")
    await asyncio.sleep(0.25)
    logging.warning("a\\nlog")
    await asyncio.sleep(0.25)
    subprocess.run(["echo", "child"])
    await asyncio.sleep(0.25)
    for _ in tqdm(range(2), bar_format="download {n}/2", mininterval=0):
        await until("downloaded")
    await until("go")
    return 1

flock = Flock(agents=[noisy])
""",
    )
    terminal.wait_for("noisy", "0 calls")
    Path("print").touch()
    assert terminal.wait_for("download 0/2") == ["one", "two halves", "a", "log", "child", "download 0/2"]
    Path("downloaded").touch()
    terminal.wait_for("download 2/2", "noisy")
    Path("go").touch()
    terminal.finish()
    expected = ["one", "two halves", "a", "log", "child", "download 2/2", "✓ noisy  T  noisy: 1"]
    assert without_times(terminal.lines[:7]) == expected


def test_a_question_has_the_screen_to_itself(flockctl):
    terminal = start(
        flockctl,
        """
person = HumanAgent("person", description="Send it?", output="ok: bool")
write = FlockAgent("write", output="draft", router=DefaultRouter(hand_off=person))

async def reply(request):
    await until("go")
    return {"draft": "Hello"}

flock = Flock(model=ScriptedModel(reply), agents=[write])
""",
    )
    terminal.wait_for("write", "0 calls")
    Path("go").touch()
    terminal.answer("ok (yes or no): ", "yes\n")
    assert terminal.finish()[0] == 0
    lines = without_times(terminal.lines)
    asked = lines.index("ok (yes or no): yes")
    assert "write" not in "".join(lines[:asked])
    assert lines[asked + 1 : asked + 3] == ["✓ write  replayed → person  Hello", "✓ person  T  ok: true"]
    assert re.fullmatch(TOTALS.format("1 call"), terminal.lines[-1])


def test_ctrl_c_and_a_failure_show_where_the_run_was(flockctl):
    source = """
@agent
async def work() -> int:
    await until("go")
    raise ValueError("broken")

flock = Flock(agents=[work])
"""
    terminal = start(flockctl, source)
    terminal.wait_for("work", "0 calls")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish()[0] == 130
    stopped, totals, interrupted, advice = terminal.lines
    assert (stopped, interrupted) == ("■ work", "Interrupted.") and re.fullmatch(TOTALS.format("0 calls"), totals)
    Path("go").touch()
    terminal = flockctl.terminal(*advice.split()[3:])
    assert terminal.finish()[0] == 1
    assert terminal.lines[0] == "✗ work" and "broken" in terminal.lines[2]


def test_off_a_terminal_or_turned_off_there_is_no_tree_and_no_streaming(flockctl, server, monkeypatch):
    flockctl.write("flock = Flock(agents=[FlockAgent('greet', output='reply')])")
    assert flockctl.spawn("run", "app.py").communicate()[1] == ""
    monkeypatch.setenv("FLOCK_PROGRESS", "0")
    status, shown = flockctl.terminal("run", "app.py").finish()
    assert status == 0 and "✓" not in shown and "token" not in shown
    assert [body.get("stream", False) for body in server.requests] == [False, False]


def test_any_tree_fits_any_screen():
    rng = random.Random(1)
    for _ in range(30):
        tree, addresses = Tree(), [Address()]
        for number in range(rng.randrange(1, 150)):
            known = rng.choice(addresses)
            addresses.append(new := known.child(number))
            text = "".join(rng.choices("a 羊\n\t\x1b\r\u2028", k=rng.randrange(300)))
            events = [StepStarted("r", new, text), ToolCalled("r", new, "a", text, {text: text})]
            events += [TextDelta("r", new, "a", text), ToolReturned("r", known or new, "a", "t", text)]
            tree.hear(rng.choice(events))
        width, height = rng.randrange(1, 100), rng.randrange(1, 25)
        lines = tree.lines(width, height)
        assert len(lines) <= height
        assert all(line.cell_len <= width and line.plain.isprintable() for line in lines)
