"""The command line's part: a batch that is run again, and the viewer, which alone reads a saved evaluation."""

import os
import re
import subprocess
import sys
from urllib.parse import urljoin

import httpx

FLOCKCTL = [sys.executable, "-m", "flock"]
CRASHED = 9

# An unfinished batch is found by the bytes of these two files, so they never change. The flock names no model.
BATCH_APP = """\
import os

from flock import Flock, agent


@agent(output="receipt")
def pay(order: int) -> str:
    if str(order) == os.environ.get("CRASH_AT"):
        os._exit(9)
    with open("paid.txt", "a") as paid:
        print(order, file=paid)
    return f"paid {order}"


flock = Flock("payments", agents=[pay])
"""
BATCH_ROWS = "order\n1\nunreadable\n2\n2\n3\n4\n"


def write_batch_files(folder):
    (folder / "app.py").write_bytes(BATCH_APP.encode())
    (folder / "rows.csv").write_bytes(BATCH_ROWS.encode())


def run_batch_command(folder, **variables):
    command = [*FLOCKCTL, "run", "app.py", "--inputs", "rows.csv", "--journal", "journal.db", "--concurrency", "1"]
    environment = {name: value for name, value in os.environ.items() if name not in ("FLOCK_MODEL", "LLM_MODEL")}
    return subprocess.run(command, cwd=folder, env=environment | variables, capture_output=True, text=True)


def viewed_evaluation(report, journal):
    """The words of the viewer's page for a saved report."""
    options = ["--journal", journal, "--evaluations", report.parent, "--port", "0", "--no-browser"]
    environment = os.environ | {"FLOCK_TOKEN": ""}
    with subprocess.Popen([*FLOCKCTL, "view", *options], env=environment, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            url = urljoin(viewer.stdout.readline().strip(), "evaluations")
            page = httpx.get(url, params={"report": report.name}, timeout=60, trust_env=False)
        finally:
            viewer.kill()
    assert page.status_code == 200, page.text
    return " ".join(re.sub(r"<[^>]*>", " ", page.text).split())
