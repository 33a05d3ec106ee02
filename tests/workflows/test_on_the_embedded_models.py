import runpy
from pathlib import Path

import pytest

from flock.workflows import to_flock


@pytest.mark.needs("chat_model", "embedder")
def test_insert_then_search(monkeypatch):
    monkeypatch.setenv("FLOCK_THREADS", "1")
    builder = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "workflow_insert_and_search.py"))["builder"]
    builder.set_max_tokens(12)
    result = to_flock(builder, "local/HuggingFaceTB/SmolLM2-135M-Instruct").run()
    assert "Bicycles go in the basement" in result.run.state["passages"]
    assert result.return_value.strip() and result.run.usage.output_tokens <= 24
