from flock import Flock, FlockAgent
from flock.journal import Journal
from flock.models import Cascade
from flock.testing import ScriptedModel


async def test_a_cascade_learns_in_the_workers_journal(on_temporal, journal):
    small, large = (ScriptedModel(lambda request: {"urgent": True}, name=name) for name in ("small", "large"))
    triage = FlockAgent("triage", input="text", output="urgent: bool")
    async with on_temporal(Flock(model=Cascade([small, large]), agents=[triage], journal=journal)) as flock:
        run = (await flock.run_async("triage", {"text": "Help"})).run
    assert run.usage.calls == 2 and run.steps[0].notes[0].text.startswith("large answered")
    assert Journal(journal).savings()["triage"].shares == {"small": 0, "large": 1}
