"""Rate limits and waits, on a simulated clock: minutes pass in milliseconds, the same way every time."""

import asyncio
import random
import time
from collections import deque
from email.utils import formatdate
from itertools import pairwise

import pytest
from support.model_calls import ask, failure_of

from flock.errors import ModelError
from flock.messages import Reply, Usage
from flock.models import Model
from flock.models.calling import pacing
from flock.models.calling.failures import http_failure
from flock.models.wire.http import DirectTransport


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Jumps to the next timer instead of waiting for it."""

    def __init__(self):
        super().__init__()
        self.now = 1000.0
        self._selector.select = self._skip

    def _skip(self, timeout):
        assert timeout is not None, "every task is waiting for another"
        self.now += timeout
        return []

    def time(self):
        return self.now


def now():
    return asyncio.get_running_loop().time() - 1000


@pytest.fixture
def simulate(monkeypatch):
    """Run `main(model)` against `server()`, which returns an error to raise or None to answer."""

    def run(main, server=lambda: None, latency=0.05, **options):
        arrivals = []

        async def send(self, request, on_text):
            arrivals.append(now())
            error = server()
            await asyncio.sleep(0.01 if error else latency)
            if error:
                raise error
            return Reply("ok", usage=Usage(1, 900, 100))

        random.seed(1)
        monkeypatch.setattr(DirectTransport, "send", send)
        with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
            monkeypatch.setattr(pacing, "monotonic", runner.get_loop().time)
            runner.run(main(Model("openai/simulated", "http://127.0.0.1/v1", "key", **options)))
        return arrivals

    return run


def batch(rows, workers):
    async def main(model):
        remaining = iter(range(rows))

        async def work():
            for _ in remaining:
                await model.complete(ask())

        await asyncio.gather(*(work() for _ in range(workers)))

    return main


def too_many(**headers):
    return http_failure(429, "Slow down.", {name.replace("_", "-"): value for name, value in headers.items()})


def in_turn(*errors):
    remaining = iter(errors)
    return lambda: next(remaining, None)


def token_bucket(rate, burst):
    level, last = burst, 0.0

    def wait():
        nonlocal level, last
        level, last = min(burst, level + (now() - last) * rate), now()
        if level < 1:
            return (1 - level) / rate
        level -= 1
        return 0

    return wait


def window(rate, burst, sliding):
    accepted, span = deque(maxlen=burst), burst / rate

    def wait():
        if len(accepted) == burst and accepted[0] + span > now():
            return accepted[0] + span - now()
        accepted.append(now() if sliding else now() // span * span)
        return 0

    return wait


LIMITERS = {
    "bucket": token_bucket,
    "fixed window": lambda rate, burst: window(rate, burst, sliding=False),
    "sliding window": lambda rate, burst: window(rate, burst, sliding=True),
}
ADVICE = {
    "seconds": lambda wait: too_many(retry_after=str(int(wait) + 1)),
    "milliseconds": lambda wait: too_many(retry_after_ms=str(wait * 1000)),
    "none": lambda wait: too_many(),
}


@pytest.mark.parametrize("advice", ADVICE)
@pytest.mark.parametrize("limiter", LIMITERS)
@pytest.mark.parametrize(("burst", "workers"), [(2, 200), (20, 2), (20, 8), (20, 200)])
def test_a_batch_keeps_close_to_the_servers_rate_and_loses_no_row(simulate, limiter, advice, burst, workers):
    rows, rate = 1200, 20
    wait = LIMITERS[limiter](rate, burst)
    arrivals = simulate(batch(rows, workers), lambda: (delay := wait()) and ADVICE[advice](delay))
    assert arrivals[-1] <= 1.25 * (rows - burst) / rate
    assert len(arrivals) <= 1.15 * rows + 2 * workers


@pytest.mark.parametrize("advice", ADVICE)
def test_a_limit_by_the_minute_loses_no_row(simulate, advice):
    wait = window(1, 60, sliding=True)
    arrivals = simulate(batch(600, 16), lambda: (delay := wait()) and ADVICE[advice](delay))
    assert arrivals[-1] <= 1.25 * 600


@pytest.mark.parametrize("advice", ADVICE)
def test_a_few_requests_a_minute_lose_no_row(simulate, advice):
    wait = token_bucket(0.1, 3)
    arrivals = simulate(batch(60, 16), lambda: (delay := wait()) and ADVICE[advice](delay), latency=0.5)
    assert arrivals[-1] <= 1.25 * 570


def test_one_429_pauses_every_caller_and_then_costs_nothing(simulate):
    async def main(model):
        first = asyncio.create_task(model.complete(ask()))
        await asyncio.sleep(0.5)
        await asyncio.gather(first, batch(50, 50)(model))

    assert simulate(main, in_turn(too_many(retry_after="2")))[1:] == pytest.approx([2.01] * 51, abs=0.01)


def test_a_server_that_starts_refusing_everything_ends_the_batch(simulate):
    async def main(model):
        outcomes = await asyncio.gather(*(model.complete(ask()) for _ in range(500)), return_exceptions=True)
        assert sum(isinstance(outcome, ModelError) for outcome in outcomes) == 490

    allowed = iter(range(1, 11))
    arrivals = simulate(main, lambda: None if next(allowed, 0) else too_many(retry_after="1"))
    assert arrivals[-1] < 120


def test_retry_after_may_be_a_date(simulate):
    error = http_failure(503, "", {"Retry-After": formatdate(time.time() + 60, usegmt=True)})
    assert 30 < simulate(batch(1, 1), in_turn(error))[1] < 60.1


@pytest.mark.parametrize("header", ["soon", "nan", "inf", "", "Mon, 99 Foo 99999 00:00:00 GMT"])
def test_unreadable_advice_means_backing_off_with_jitter(simulate, header):
    errors = [http_failure(500, "", {"Retry-After": header}) for _ in range(8)]
    gaps = [b - a for a, b in pairwise(simulate(batch(1, 1), in_turn(*errors), max_retries=8))]
    assert gaps[:5] == sorted(gaps[:5])
    assert 0.3 < min(gaps) < max(gaps) < 8.1
    assert len(set(gaps)) == 8


def test_an_hours_wait_is_an_error_and_holds_nobody(simulate):
    async def main(model):
        assert (await failure_of(model)).status == 429
        await model.complete(ask())

    assert simulate(main, in_turn(too_many(retry_after="3600")))[-1] < 1


@pytest.mark.parametrize("status", [429, 503])
def test_a_wait_can_be_cancelled(simulate, status):
    async def main(model):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(model.complete(ask()), 1)
        assert now() == pytest.approx(1)
        await model.complete(ask())

    assert len(simulate(main, in_turn(http_failure(status, "", {"Retry-After": "60"})), max_concurrency=1)) == 2


def test_rpm_spaces_requests_evenly(simulate):
    assert simulate(batch(10, 10), rpm=30) == pytest.approx([2.0 * n for n in range(10)], abs=0.01)


def test_tpm_goes_by_the_tokens_really_used(simulate):
    assert simulate(batch(5, 1), tpm=6000) == pytest.approx([10.0 * n for n in range(5)], abs=0.01)


def test_queueing_does_not_count_towards_the_timeout(simulate):
    assert len(simulate(batch(5, 5), latency=1, timeout=2, max_concurrency=1, max_retries=0)) == 5


@pytest.mark.parametrize("workers", [4, 32, 256])
def test_one_request_in_twenty_refused_at_random_costs_under_a_fifth(simulate, workers):
    def seconds(share):
        dice, stray = random.Random(2), lambda: http_failure(429, "", {"retry-after-ms": "10"})
        return simulate(batch(40 * workers, workers), lambda: stray() if dice.random() < share else None, 0.2)[-1]

    assert seconds(0) / seconds(0.05) > 0.8


def test_strays_that_ask_for_a_whole_second_cost_only_their_own_waits(simulate):
    dice = random.Random(0)
    arrivals = simulate(batch(1280, 32), lambda: too_many(retry_after="1") if dice.random() < 0.05 else None, 2)
    assert arrivals[-1] < 1.1 * 40 * 2
