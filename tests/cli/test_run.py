import csv
import json
import signal
import time
from pathlib import Path

import pytest
from support.documents import cells, workbook
from support.servers import delayed, http_error

from flock.journal import Journal

ECHO = 'flock = Flock(agents=[FlockAgent("echo", input="text: str, n: int = 1", output="reply")])'


def wait_for(server, count, process):
    while len(server.requests) < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def test_one_run_is_one_flat_row_in_the_default_journal(flockctl, server):
    flockctl.write(ECHO)
    result = flockctl("run", "app.py", "--set", "text=a=b", "--set", "n=2", "--model", "openai/other")
    (row,) = result.rows
    assert result.exit_code == 0
    assert row.pop("run_id") == flockctl("runs").rows[0]["id"]
    assert row == {"text": "a=b", "n": 2, "reply": "ok", "status": "finished", "error": None, "path": ["echo"]}
    assert server.requests[0]["model"] == "other"


def test_which_journal_is_used(flockctl, server, monkeypatch):
    def made(*options):
        before = set(Path().rglob("*.db"))
        assert flockctl("run", "app.py", "--set", "text=a", *options).exit_code == 0
        return [str(path) for path in set(Path().rglob("*.db")) - before]

    flockctl.write(ECHO)
    assert made("--no-journal") == []
    monkeypatch.setenv("FLOCK_JOURNAL", "env.db")
    assert made() == ["env.db"]
    flockctl.write(ECHO + "\nflock.journal = 'own.db'")
    assert made() == ["own.db"]
    assert made("--journal", "given.db") == ["given.db"]


def test_the_file_is_imported_as_python_would_and_its_prints_stay_off_stdout(flockctl):
    Path("sub").mkdir()
    Path("sub/sibling.py").write_text("WORD = 'sibling'")
    Path("sub/json.py").write_text("""from __future__ import annotations
import dataclasses, os, subprocess, sys
from flock import Flock, agent
from sibling import WORD
print("importing")

@dataclasses.dataclass
class Box:
    word: str

@agent(output="box")
def pack(text: str):
    print("printing")
    subprocess.run(["echo", "child"])
    return {"box": Box(WORD + text)}

mine = Flock(agents=[pack])
if __name__ == "__main__":
    sys.exit("main ran")
""")
    process = flockctl.spawn("run", "sub/json.py", "--set", "text=é", "--no-journal")
    out, errors = process.communicate()
    assert json.loads(out)["box"] == {"word": "siblingé"}
    assert errors.split() == ["importing", "printing", "child"]


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("x = 1 / 0", [], "app.py, line 4: ZeroDivisionError"),
        ("def f(:", [], "app.py, line 4: SyntaxError"),
        ("FlockAgent('a', input='x: lst')", [], "app.py, line 4: WiringError"),
        ("raise SystemExit(3)", [], "exits on import"),
        ("x = 1", [], "has no Flock"),
        ("a, b = Flock(), Flock()", [], "several flocks: a, b"),
        (ECHO, [], "--set text=..."),
        (ECHO, ["--set", "text"], "not KEY=VALUE"),
        (ECHO, ["--set", "text=a", "--set", "n=many"], "--set n: 'many' is not a number"),
        (ECHO, ["--start", "eco"], "Did you mean 'echo'"),
        (ECHO, ["--inputs", "absent.csv"], "absent.csv"),
        (ECHO, ["--inputs", "wrong.csv"], "The column 'text' is missing"),
        (ECHO, ["--set", "text=a"], "--overwrite"),
        (ECHO, ["--set", "text=a", "--journal", ""], "--journal is empty"),
        (ECHO + "\nflock.journal = ''", ["--set", "text=a"], "path is empty"),
        (ECHO, ["--inputs", "wrong.csv", "--stream"], "single run"),
        (ECHO + "\nflock.temporal = 'localhost:0'", ["--model", "openai/other"], "workers' model"),
        (ECHO, ["--inputs", "kept.csv"], "would overwrite the inputs"),
        (ECHO, ["--inputs", "wrong.csv", "--encoding", "nope"], "nope"),
        (ECHO + "\nflock.agents['echo'].handoff_router = DefaultRouter(hand_off='x')", ["--set", "text=a"], "'x'"),
    ],
)
def test_mistakes_get_a_message_before_any_call_or_write(flockctl, server, source, arguments, message):
    flockctl.write(source)
    Path("wrong.csv").write_text("txt\na\n")
    Path("kept.csv").write_text("text\na\n")
    result = flockctl("run", "app.py", "--out", "kept.csv", *arguments)
    assert (result.exit_code, result.stdout, server.requests) == (2, "", [])
    assert message in result.stderr
    assert Path("kept.csv").read_text() == "text\na\n"


def test_a_name_picks_a_flock_a_factory_or_an_agent(flockctl, server):
    flockctl.write(ECHO + "\ndef make(): return flock\nsolo = flock.agents['echo']")
    for name in ("flock", "make", "solo"):
        assert flockctl("run", f"app.py:{name}", "--set", "text=a").rows[0]["reply"] == "ok"
    assert "Did you mean 'flock'" in flockctl("run", "app.py:flok").stderr


def test_rows_keep_their_order_and_their_errors(flockctl, server):
    flockctl.write(ECHO)
    Path("in.csv").write_text("id,Text,n\n1,slow,1\n2,fast,x\n3,bad,1\n4,fast,\n5,beyond,1\n")
    server.reply = lambda text: http_error(400) if "bad" in text else delayed(0.1 * ("slow" in text), {"reply": text})
    result = flockctl("run", "app.py", "--inputs", "in.csv", "--limit", "4")
    assert result.exit_code == 1
    assert [(row["id"], row["status"]) for row in result.rows] == list(
        zip("1234", ["finished", "failed", "failed", "finished"], strict=True)
    )
    assert "slow" in result.rows[0]["reply"] and "Line 3" in result.rows[1]["error"]
    assert "Row 3 is the first to fail: Line 3" in result.stderr
    assert "It failed" in result.rows[2]["error"] and len(server.requests) == 3

    server.reply = lambda text: {"reply": "mended"}
    again = flockctl("run", "app.py", "--inputs", "in.csv", "--limit", "4", "--batch", result.stderr.split()[-1])
    assert again.rows[2]["reply"] == "mended" and len(server.requests) == 4


def test_clashing_and_undeclared_names_lose_nothing_in_csv(flockctl):
    flockctl.write("""
        def route(context, result):
            return HandOffRequest(outcome="unsure", result_updates={"surprise": 1})

        @agent(output="text, status", router=DefaultRouter(hand_off=route))
        def edit(text: str, sign: str):
            return {"text": sign + text, "status": "mine"}

        flock = Flock(agents=[edit])
    """)
    Path("in.csv").write_text("text,status\n1+1,theirs\n")
    assert flockctl("run", "app.py", "--inputs", "in.csv", "--set", "sign==", "--out", "out.csv").exit_code == 4
    (row,) = csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert (row["input.text"], row["text"]) == ("1+1", "'=1+1")
    assert (row["input.status"], row["output.status"], row["status"]) == ("theirs", "mine", "unsure")
    assert json.loads(row["other"]) == {"surprise": 1}


def test_text_for_an_image_is_a_path(flockctl):
    flockctl.write("""
        @agent(output="size")
        def measure(photo: Image, more: list[Image] = [], paper: PDF | None = None):
            return {"size": sum(len(image.data) for image in [photo, *more])}

        flock = Flock(agents=[measure])
    """)
    Path("a.png").write_bytes(b"\x89PNG12")
    Path("in.csv").write_text("photo,paper\na.png,\nabsent.png,\n")
    assert flockctl("run", "app.py", "--set", "photo=a.png", "--set", 'more=["a.png"]').rows[0]["size"] == 12
    found, absent = flockctl("run", "app.py", "--inputs", "in.csv").rows
    assert found["size"] == 6 and "cannot read" in absent["error"]


@pytest.mark.parametrize("count", [1, 50])
def test_a_bad_key_stops_the_batch_with_one_message(flockctl, server, count):
    flockctl.write(ECHO)
    Path("in.csv").write_text("text\n" + "a\n" * count)
    server.reply = lambda text: http_error(401, "Wrong key.")
    result = flockctl("run", "app.py", "--inputs", "in.csv", "--concurrency", "2")
    assert (result.exit_code, result.stderr.count("Wrong key.")) == (1, 1)
    assert len(server.requests) <= 2


def test_an_interrupted_batch_continues_and_a_completed_one_runs_anew(flockctl, server):
    flockctl.write(ECHO)
    Path("in.csv").write_text("text\none\ntwo\nthree\nfour\n")
    command = ("run", "app.py", "--inputs", "in.csv", "--concurrency", "1")
    server.reply = lambda text: delayed(60 * ("three" in text), {"reply": "before"})
    wait_for(server, 3, process := flockctl.spawn(*command))
    process.send_signal(signal.SIGINT)
    errors = process.communicate()[1]
    assert process.returncode == 130 and "same command again" in errors and "Traceback" not in errors

    server.reply = lambda text: {"reply": "after"}
    assert [row["reply"] for row in flockctl(*command).rows] == ["before", "before", "after", "after"]
    assert [row["reply"] for row in flockctl(*command).rows] == ["after"] * 4


def test_ctrl_c_prints_a_command_that_continues_the_run(flockctl, server):
    flockctl.write(ECHO)
    server.reply = lambda text: delayed(60, "")
    wait_for(server, 1, process := flockctl.spawn("run", "app.py", "--set", "text=a", "--journal", "j.db"))
    process.send_signal(signal.SIGINT)
    command = process.communicate()[1].partition("Continue with: flockctl")[2].split()
    server.reply = lambda text: {"reply": "later"}
    assert flockctl(*command).rows[0]["reply"] == "later"


def test_a_terminal_gets_a_progress_bar_and_harmless_text(flockctl, server):
    flockctl.write(ECHO)
    Path("in.csv").write_text("text\na\nb\n")
    server.reply = lambda text: {"reply": "\x1b]0;title\x07[bold]x"}
    status, shown = flockctl.terminal("run", "app.py", "--inputs", "in.csv").finish()
    assert status == 0 and "1/2" in shown and "2 finished" in shown
    assert r"\x1b]0;title\x07[bold]x" in shown and "\x07" not in shown and '"status"' not in shown


def test_a_warning_is_a_line_with_no_source_code(flockctl):
    flockctl.write("""from flock import Flock, FlockAgent
class Chatty(FlockAgent):
    def evaluate(self, inputs):
        return {"said": 1, "more": 2}
flock = Flock(agents=[Chatty(output="said")])
""")
    stderr = flockctl("run", "app.py").stderr
    assert "Warning: Agent 'chatty' returned outputs that it does not declare: more" in stderr.splitlines()


def test_a_sheet_goes_in_and_a_workbook_comes_out(flockctl, server):
    flockctl.write(ECHO)
    Path("in.xlsx").write_bytes(workbook(Old=[["text"], ["a"]], New=[["March"], ["text", "n"], ["007", 2]]))
    server.reply = lambda text: {"reply": "=1+1"}
    assert flockctl("run", "app.py", "--inputs", "in.xlsx", "--sheet", "New", "--out", "out.xlsx").exit_code == 0
    assert [row[:4] for row in cells("out.xlsx")] == [["text", "n", "reply", "status"], ["007", 2, "=1+1", "finished"]]


def test_a_refused_row_is_recorded_with_its_batch_under_the_files_own_number(flockctl, server):
    flockctl.write(ECHO)
    Path("in.xlsx").write_bytes(workbook(a=[["March"], [], ["text", "n"], ["a", 1], ["b", "many"], ["c", 3]]))
    for _ in range(2):
        done = flockctl("run", "app.py", "--inputs", "in.xlsx", "--batch", "march")
        assert [row["status"] for row in done.rows] == ["finished", "failed", "finished"]
    (refused,) = Journal(".flock/journal.db").runs(status="failed")
    assert refused.batch == "march" and refused.id.endswith("line-5") and "Row 5, column 'n'" in refused.error
