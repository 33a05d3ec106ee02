import json
import re

import pytest
from support.providers import SERVERS
from support.servers import KEY, answer, http_error, tool_call


def capable(body):
    text = json.dumps(body)
    if "locker 17" in text:
        code = re.search(r'"(?:content|output)": "(\d{3})"', text)
        return code[1] if code else answer(tool_call("locker_code", locker=51), thinking="17 times 3 is 51.")
    if "3 apples" in text:
        return {"items": [{"name": "apple", "count": 3}]}
    return answer("Starling, green, murmuration, 20.", usage=(5000, 10), cached_tokens=4000)


def doctor(flockctl, monkeypatch, wire, script):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, KEY)
    with SERVERS[wire](script) as server:
        result = flockctl("doctor", server.default_model, "--api-base", server.url)
    return result, {row["ability"]: row["status"] for row in result.rows}


@pytest.mark.parametrize("wire", ["responses", "messages"])
def test_a_capable_model_passes_every_probe(flockctl, monkeypatch, wire):
    result, found = doctor(flockctl, monkeypatch, wire, capable)
    assert (result.exit_code, set(found.values()), len(found)) == (0, {"ok"}, 9)
    assert re.search(r"11 call\(s\), [\d,]+ tokens, \$0\.0", result.stderr)


def test_a_model_that_ignores_the_question_fails(flockctl, monkeypatch):
    result, found = doctor(flockctl, monkeypatch, "chat", lambda body: "I like trains.")
    assert result.exit_code == 1
    assert [ability for ability in found if found[ability] != "failed"] == ["prompt cache", "size and price"]
    assert found["prompt cache"] == "absent"


def test_a_wrong_key_costs_one_request_and_is_not_shown(flockctl, monkeypatch):
    result, found = doctor(flockctl, monkeypatch, "messages", [http_error(401, f"invalid x-api-key {KEY}")])
    assert (result.exit_code, found) == (1, {"reply": "failed"})
    assert "invalid x-api-key" in result.output and KEY not in result.output
