"""The manual's code and the examples run, against a server that fills in any schema."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.needs import need
from support.servers import KEY, OpenAIServer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEMPORAL = "localhost:7233"
EXAMPLES = sorted(path for path in ROOT.glob("examples/*.py") if "__main__" in path.read_text(encoding="utf-8"))
NEEDS = {
    "mender.py": "sandbox",
    "conversation-flows.md": "sandbox",
    "sandbox.md": "sandbox",
    "workspace.md": "sandbox",
    "learned-router.md": "embedder",
    "search.md": "embedder",
    "support_desk.py": "embedder",
    "triage.py": "embedder",
    "workflow_insert_and_search.py": "embedder",
}


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


def need_for(file):
    if file.name in NEEDS:
        need(NEEDS[file.name])


def run(script, folder):
    with OpenAIServer() as server:
        model = {"FLOCK_MODEL": "openai/gpt-4o-mini", "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}
        done = subprocess.run(
            [sys.executable, script], cwd=folder, env=os.environ | model, capture_output=True, text=True, timeout=300
        )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_a_pages_code_runs_and_prints_what_it_says(page, tmp_path, request):
    need_for(page)
    if TEMPORAL in (code := code_of(page)):
        code = code.replace(TEMPORAL, request.getfixturevalue("temporal_server").address)
    (script := tmp_path / "page.py").write_text(code, encoding="utf-8")
    printed = run(script, tmp_path).splitlines()
    assert set(re.findall(r"  # prints: (.*)", code)) <= set(printed), printed


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_runs(example, tmp_path):
    need_for(example)
    assert run(example, tmp_path).strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
