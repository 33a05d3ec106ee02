"""One run's model calls in a deferred batch. Each is a question of kind `model`, which a provider's batch answers.

The model's own code runs again on each resume, and is served the results so far in place of HTTP replies. So retries,
fallbacks and plainer forms after a refusal work as they do live, a wave at a time.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from flock.address import Address
from flock.common.redaction import digest
from flock.engine.run.makers import Maker
from flock.engine.run.pause import Paused
from flock.journal.format.codec import any_digest
from flock.journal.storage.deferred import StoredCall
from flock.limits import Budget
from flock.messages import ChatModel, Reply, Usage
from flock.models.batch_apis.base import BatchApi, Json
from flock.models.calling.failures import http_failure
from flock.models.catalog.prices import Metered, Price
from flock.models.wire import WIRES
from flock.results import ENDED, OUTDATED, Note, Question, Run

if TYPE_CHECKING:
    from flock.core.batch.waves import Waves

_WIRES = {wire.path: wire for wire in WIRES.values()}
_MOST_REFUSALS = 8
"""After these, a refusal counts even if the request is no longer the same, as one with the time in it never is."""


class RunRequests:
    """The engine's `Deferral`, for one resume. What it queues is stored with the run's pause, or not at all."""

    def __init__(self, waves: Waves, run_id: str, was_paused: bool) -> None:
        self._waves = waves
        self._run_id = run_id
        self._was_paused = was_paused
        self._untaken = {call.id: call for call in waves.calls.of_run(run_id)}
        self._owed = Counter(step for call in self._untaken.values() for step in Address(call.question).ancestors())
        self._taken: dict[str, list[Any]] = {}
        """Each with its results that have not been served."""
        self._queued: dict[str, tuple[StoredCall, str, str]] = {}
        self._outdated: set[str] = set()
        self.is_live = waves.is_overdue
        self.has_replies = any(call.results for call in self._untaken.values())
        # A lane is known once a call has come to it, so a new process resumes one run for each.
        self.must_wait = any(call.is_waiting and call.lane in waves.post.apis for call in self._untaken.values())

    def within(self, budget: Budget) -> Self:
        self._budget = budget
        budget.committed = sum(map(_most, self._untaken.values()), Usage())
        return self

    def has_reply_in(self, step: Address) -> bool:
        return self._owed[step] > 0

    def notes_on(self, call: Address) -> list[Note]:
        is_outdated = digest([self._run_id, call]) in self._outdated
        return [Note(OUTDATED, "Its request changed while it waited for the reply.")] if is_outdated else []

    def for_call(
        self, maker: Maker, address: Address, model: ChatModel, content: object
    ) -> Callable[..., Reply | None] | None:
        id = digest([self._run_id, address])
        place = maker.active.address.child(f"batch:{id}")
        question = Question(
            place, maker.active.agent.name, f"It waits for {model.name}.", {}, {}, self._run_id, "model"
        )
        budget = maker.active.scope.budget
        self._waves.require_batch_api(model)
        post = partial(self._post, budget, question, id, any_digest(content))
        if call := self._untaken.get(id):
            results = list(map(json.loads, call.results.splitlines()))
            if not call.is_waiting:
                self._take(call, results)
            return partial(post, results, len(results) >= _MOST_REFUSALS)
        self._commit(budget, question, Usage())
        is_live = self.is_live or any(outer.active.is_unrepeatable for outer in maker.outwards())
        return None if is_live else partial(post, [], False)

    def _take(self, call: StoredCall, results: list[Any]) -> None:
        del self._untaken[call.id]
        self._taken[call.id] = results
        self._owed.subtract(Address(call.question).ancestors())
        self._budget.commit(Usage(-1, -call.tokens, cost=-call.cost))
        self._waves.is_full = False

    def _post(
        self,
        budget: Budget,
        question: Question,
        id: str,
        content: str,
        results: list[Any],
        takes_any: bool,
        price: Price,
        api: BatchApi,
        body: Json,
        data: bytes,
    ) -> Reply | None:
        lane = api.lane
        self._waves.post.apis[lane] = api
        asked = [api.target.model, api.wire.path, written := digest(data), content]
        for result in results:
            (model, path, *sent), (status, value) = result
            # A reply stands even if the request would now be written otherwise, as a recorded one does.
            if model == api.target.model and (status == 200 or takes_any or written in sent):
                results.remove(result)
                # The same content is written more plainly by a process that has met a refusal.
                if status == 200 and written not in sent and content not in sent:
                    self._outdated.add(id)
                return self._read(path, status, value, price)
        if id in self._untaken:
            raise Paused([question])
        if self.is_live:
            return None
        most = _most_for(api, body, len(data))
        call = StoredCall(id, question.id, lane, most.total_tokens, price.of(most), True, "")
        self._commit(budget, question, _most(call))
        self._queued[question.id] = call, json.dumps(asked), data.decode()
        raise Paused([question])

    def _commit(self, budget: Budget, question: Question, most: Usage) -> None:
        """If the limits have no room for it yet, the run pauses with nothing queued, and tries in the next wave."""
        if not budget.can_commit(most):
            self._waves.is_full = not self._waves.budget.can_commit(most)
            raise Paused([question])
        budget.commit(most)

    def _read(self, path: str, status: int, value: Any, price: Price) -> Reply:
        if status != 200:
            raise http_failure(status, json.dumps(value), {"retry-after": "0"})
        reply = _WIRES[path].read(value)
        usage = reply.usage
        assert isinstance(usage, Metered)
        reply.usage = replace(usage, tier="batch")
        self._waves.post.saved += price.of(replace(usage, tier=None)) - price.of(reply.usage)
        return reply

    def asks_otherwise(self) -> bool:
        """Whether a step has passed over its reply for a new request. It would do so again in every wave."""
        passed_over = {Address(call.question).top for call in self._untaken.values() if not call.is_waiting}
        return self._was_paused and any(Address(question).top in passed_over for question in self._queued)

    def store(self, run: Run) -> None:
        calls = self._waves.calls
        pending = [question.id for question in run.pending]
        waited_for = {id.rpartition(":")[2] for id in pending}
        is_whole = run.status in ("paused", *ENDED)
        spent = {id for id, left in self._taken.items() if is_whole or not left}
        if is_whole and not self._was_paused:  # After a crash, a reply that was passed over is on record already.
            spent.update(self._untaken)
        for id in spent - waited_for:
            calls.delete(id)
        for queued in () if self.asks_otherwise() else filter(None, map(self._queued.get, pending)):
            calls.queue(self._run_id, *queued)


def _most(call: StoredCall) -> Usage:
    return Usage(1, call.tokens, cost=call.cost)


def _most_for(api: BatchApi, body: Json, size: int) -> Usage:
    """A token has at least one byte, and a reply ends at its cap, or else at the model's."""
    target = api.target
    caps = map(body.get, ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    cap = next(filter(None, caps), target.entry.get("max_output_tokens", target.context_tokens))
    return Metered(1, min(size, target.context_tokens), int(cap), tier="batch")
