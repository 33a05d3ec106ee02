import json
import runpy
from pathlib import Path

import pytest

from flock.testing import ScriptedModel, tool_call


@pytest.mark.needs("embedder")
def test_the_desk_cites_a_policy_and_remembers_a_customer_in_a_new_session():
    def cite(request):
        found = json.loads(request.messages[-1]["content"])[0]
        return f'"{found["text"].splitlines()[-1].partition(".")[0]}" ({found["path"]})'

    flock = runpy.run_path(str(Path(__file__).parents[2] / "examples/support_desk.py"))["flock"]
    first = [tool_call("remember", fact="Lives in Oslo."), tool_call("search_policies", query="My kettle broke")]
    flock.model = ScriptedModel([first, cite, "In Oslo."])
    reply = flock.run("orders", {"message": "Hello."}, session="monday", owner="ada").reply
    assert reply == '"Electrical goods have a warranty of two years" (warranty.md)'
    flock.run("orders", {"message": "Where do I live?"}, session="friday", owner="ada")
    assert "Lives in Oslo." in flock.model.requests[-1].messages[-1]["content"]
