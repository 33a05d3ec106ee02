import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from support.agents import prompt_of
from support.servers import KEY, OpenAIServer, tool_call

DESK = Path(__file__).parents[2] / "examples" / "support_desk.py"


def chat(server, folder, **streams):
    model = {"FLOCK_MODEL": "openai/gpt-4o-mini", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
    command = [sys.executable, "-m", "flock", "chat", DESK, "--session", "s"]
    return subprocess.run(
        command, cwd=folder, env=os.environ | model, capture_output=True, text=True, timeout=120, **streams
    )


@pytest.mark.needs("embedder")
def test_a_chat_goes_on_in_a_later_process_and_asks_for_approval_on_a_terminal(tmp_path):
    script = [
        *(tool_call("look_up_order", number=1002), "On its way."),
        *(tool_call("refund_order", number=1001), "Refunded."),
        "You are welcome.",
    ]
    with OpenAIServer(script) as server:
        piped = chat(server, tmp_path, input="Where is 1002?\n\nRefund 1001.\nNever sent.\n")
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"Thanks.\nyes\n\n\x04")
        typed = chat(server, tmp_path, stdin=terminal)
        os.close(keyboard)
        os.close(terminal)

    first, second = map(json.loads, piped.stdout.splitlines())
    assert (piped.returncode, first["reply"], second["status"]) == (3, "On its way.", "paused")
    assert "Allow refund_order(number=1001)?" in piped.stderr
    rows = [json.loads(line) for line in typed.stdout.splitlines()]
    assert (typed.returncode, [row["reply"] for row in rows]) == (0, ["Refunded.", "You are welcome."])
    assert rows[1]["path"] == ["desk", "refunds"]
    assert all(part in prompt_of(server.requests[-1]) for part in ("toaster", "Order 1001 is refunded.", "Thanks."))
