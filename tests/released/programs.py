"""The programs that every release has stored files for. They use only what release 0.1 has, and never change."""

import hashlib
import json
import zlib

from flock import Flock, FlockAgent
from flock.routers import LLMRouter
from flock.testing import ScriptedModel

EXAMPLES = {
    "cards": [f"my card is {state}" for state in ("lost", "stolen", "broken", "late", "blocked")],
    "loans": [f"a loan for a {thing}" for thing in ("house", "car", "boat", "shop", "farm")],
}
FLOWS = {
    "summaries": ("Summarise `docs/`: `a.md` becomes `a.summary.md`.", "one output per file", "{stem}.summary.md"),
    "report": ("Sum `docs/` up in `out/report.md`.", "one result from all files", "report.md"),
}
LABELLED = [
    {"text": "my card is lost", "route": "cards"},
    {"text": "my card is late", "route": "cards"},
    {"text": "a loan for a boat", "route": "loans"},
    {"text": "a loan to pay off my card", "route": "loans"},
]


def embed(texts):
    return [[sum(zlib.crc32(word.encode()) % 64 == at for word in text.split()) for at in range(64)] for text in texts]


def flow_model(name):
    _, shape, output = FLOWS[name]
    plan = {"shape": shape, "sources": ["docs/"], "output": output, "task": "Do it.", "fields": [], "answer": "status"}

    def reply(request):
        if request.schema and "plan" in request.schema.json["properties"]:
            return {"plan": plan}
        return hashlib.sha256(json.dumps(request.messages).encode()).hexdigest()[:12]

    return ScriptedModel(reply)


def sorting_flock():
    """It routes the last of the labelled rows wrongly."""

    def reply(request):
        team = "cards" if "my card" in request.messages[-1]["content"] else "loans"
        return {"next_agent": team, "confidence": 0.9, "reasoning": "It says so."}

    desk = FlockAgent("desk", input="text", router=LLMRouter(allow_finish=False))
    teams = [FlockAgent(team, input="text") for team in EXAMPLES]
    return Flock("sorting", model=ScriptedModel(reply), agents=[desk, *teams])
