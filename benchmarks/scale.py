"""The check of a 1,000-agent flock, and the memory of a long journaled batch.

python benchmarks/scale.py [ROWS]
"""

import resource
import sys
import tempfile
import time

from flock import Flock, FlockAgent, agent
from flock.routers import ConditionalRouter, FeedbackRetryRouter


class Step(FlockAgent):
    async def evaluate(self, inputs):
        return {f"f{self.name[1:]}": 1}


def link(index):
    back, onward = f"a{max(index - 5, 0)}", f"a{index + 1}" if index < 999 else None
    branch = ConditionalRouter(
        condition_context_key=f"f{index}", expected_number=1, success_agent=onward, failure_agent=back
    )
    inputs = ", ".join({"topic", *(f"f{earlier}: int" for earlier in (index - 1, index // 2) if 0 <= earlier < index)})
    kind = Step if index % 2 else FlockAgent
    return kind(f"a{index}", input=inputs, output=f"f{index}: int", router=FeedbackRetryRouter() | branch)


@agent
async def double(n: int) -> int:
    return 2 * n


large = Flock(agents=map(link, range(1000)))
started = time.perf_counter()
report = large.check("a0", ["topic"])
print(f"1,000 agents checked in {time.perf_counter() - started:.2f} s: {report}")

rows = int(sys.argv[1]) if sys.argv[1:] else 100_000
with tempfile.TemporaryDirectory() as folder:
    batch = Flock(journal=f"{folder}/journal.db").run_batch(double, ({"n": n} for n in range(rows)), batch_id="b")
    for done, outcome in enumerate(batch, 1):
        assert outcome.result.double == 2 * (done - 1)
        if done in (rows // 100, rows // 10, rows):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            print(f"After {done:,} rows: peak memory {peak:.0f} MiB")
