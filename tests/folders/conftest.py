"""Flows in a temporary folder, against a server whose every reply depends on all that it was sent."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.servers import KEY, OpenAIServer, answer

from flock.cli import main
from flock.folders import run_flow
from flock.folders.roles.orchestrator import SHAPES

EXAMPLES = Path(__file__).parents[2] / "examples/flows"
PROMPTS = {"map": "Summarise `docs/`: `a.md` becomes `a.summary.md`.", "reduce": "Sum `docs/` up in `out/report.md`."}


def text_of(body):
    content = body["messages"][-1]["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


class Flow:
    text_of = staticmethod(text_of)

    def __init__(self, root):
        self.root, self.out = root, root / "out"
        self.plan = {"shape": "map"}
        self.intercept = lambda text: None
        self.options = {}

    def example(self, name, **plan):
        shutil.copytree(EXAMPLES / name, self.root, ignore=shutil.ignore_patterns("out", ".flock"), dirs_exist_ok=True)
        self.plan = plan

    def create(self, shape, files, prompt=None, **plan):
        self.plan = {"shape": shape, **plan}
        self.write("prompt.md", prompt or PROMPTS[shape])
        (self.root / "docs").mkdir(exist_ok=True)
        for name, content in files.items():
            self.write(f"docs/{name}", content)

    def write(self, name, content):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def run(self, model=None, **options):
        """Afterwards `sent` has the run's requests, as the server counted them."""
        before = len(self.server.requests)
        result = run_flow(self.root, model=self.server.model(model, max_retries=0, **self.options), **options)
        self.sent = self.server.requests[before:]
        assert result.calls.total() == result.usage.calls <= len(self.sent)
        return result

    def calls(self, **options):
        assert self.run(**options).failures == {}
        return len(self.sent)

    def command(self, *arguments, **options):
        return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **options)

    def outputs(self):
        return {path.relative_to(self.out).as_posix(): path.read_text() for path in self.out.rglob("*.*")}

    def reply(self, body):
        text, schema = text_of(body), body.get("response_format", {}).get("json_schema", {}).get("schema", {})
        fields, mark = schema.get("properties", {}), hashlib.sha256(json.dumps(body["messages"]).encode()).hexdigest()
        if "plan" in fields:
            offered = schema["$defs"][self.plan["shape"].title()]["properties"]
            sources, output = (p.get("enum") or [p["const"]] for p in (offered["sources"]["items"], offered["output"]))
            plan = {"sources": sources, "output": output[0], "task": "Do it.", "fields": [], "answer": "status"}
            return {"plan": plan | self.plan | {"shape": SHAPES[self.plan["shape"]]}}
        if (reply := self.intercept(text)) is not None:
            return reply
        labelled = dict(re.findall(r"(?m)^(?!File)([\w ]+): (.*)", text))
        if "columns" in fields:
            return {"columns": list(labelled)}
        values = {label.lower().replace(" ", "_"): value for label, value in labelled.items()}
        return answer({name: values.get(name, mark[:12]) for name in fields} or mark[:12], cached_tokens=2)


@pytest.fixture
def flow(tmp_path, monkeypatch):
    flow = Flow(tmp_path / "flow")
    with OpenAIServer(flow.reply) as flow.server:
        monkeypatch.setenv("FLOCK_CONFIG", str(tmp_path / "config"))
        monkeypatch.setenv("OPENAI_BASE_URL", flow.server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("LLM_MODEL", "openai/from-the-environment")
        yield flow
