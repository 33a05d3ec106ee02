"""What one process knows about one task. All of it is worked out from the task's log."""

from __future__ import annotations

import random
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from flock.common.threads import in_thread
from flock.extend import Store
from flock.models.cascade.evidence import Evidence
from flock.models.cascade.learner import Learner, names_of, unpacked
from flock.models.cascade.log import correction_of, space_of
from flock.models.cascade.outcome import Outcome
from flock.models.cascade.policy import Policy
from flock.models.cascade.shape import Answer, Shape
from flock.models.cascade.signals import WordRisk
from flock.models.embeddings.classifier import Array

if TYPE_CHECKING:
    from flock.models.cascade.model import Cascade

_PAGE = 500
_BEHIND = 4
"""How many batches may wait before a request waits for them to be learnt."""
_NEAR = 0.85
"""The cosine from which an owner's correction also holds for another message of theirs."""


class Task:
    """Runs on any loop or thread share it. Learning is done in batches, in a thread."""

    def __init__(self, cascade: Cascade, id: str, name: str, shape: Shape) -> None:
        self.id = id
        self.name = name
        self.shape = shape
        self._cascade = cascade
        self.embedder = cascade.learned.embedder if cascade.learned and shape.values else None
        self.evidence = Evidence()
        self.policy = Policy((), cascade.is_free, cascade.agreement)
        self.learner: Learner | None = None
        self.word_risks = defaultdict[int, WordRisk](WordRisk)
        self._corrected: dict[str, dict[str, Array]] = {}
        """For each owner, the vectors of their corrected requests, which the shared learner never sees."""
        self._reading = threading.Lock()
        self._learning = threading.Lock()
        self._read_to = self._outcomes = self._draws = self._policy_count = 0
        self._examples: list[tuple[Array, Answer]] = []
        self._corrections: list[dict[str, Any]] = []
        self._learnt_corrections: list[tuple[Array, Answer]] = []
        self._drifted_at: int | None = None
        """How many of the waiting examples are from before the latest drift."""
        self._is_loading = False

    def draws(self) -> random.Random:
        """The next request's source of chance."""
        with self._reading:
            self._draws = max(self._draws, self._outcomes) + 1
            return random.Random(f"{self._cascade.seed}/{self.name}/{self._draws}")

    async def is_empty(self, store: Store) -> bool:
        return not (self._read_to or await store.read(space_of(self.id), 0, 1))

    async def correction_near(self, vector: Array, store: Store, owner: str | None) -> Answer | None:
        """The owner's correction of the most similar message, if that is nearly this one."""
        cosines = [(float(other @ vector), request) for request, other in self._corrected.get(owner or "", {}).items()]
        cosine, request = max(cosines, default=(0, ""))
        return await correction_of(store, self.id, request, owner) if cosine >= _NEAR else None

    async def catch_up(self, store: Store, *, may_lag: bool) -> None:
        """Read what any process has added to the log, and learn from it if a batch is due."""
        while True:
            page = await store.read(space_of(self.id), self._read_to, _PAGE)
            for _, key, entry in page:
                if "correction" in entry:
                    entry["correction"]["owner"] = await store.owner_of(space_of(self.id), key)
            with self._reading:
                self._is_loading |= bool(page) and not self._read_to and may_lag
                for number, _, entry in page:
                    if number > self._read_to:
                        self._read_to = number
                        self._take(entry)
            if len(page) < _PAGE:
                break
            if self.learner and len(self._examples) >= _PAGE:
                await in_thread(self._learn_examples)
        if self._is_loading or any(self._due(_BEHIND if may_lag else 1)):
            await in_thread(self._learn)

    async def prepared_learner(self, embed: Callable[[list[str]], Awaitable[Array]]) -> Learner:
        """Raises `ModelError` if the embedder fails."""
        assert self.shape.values
        if not self.learner:
            names = await embed(names_of(self.shape.values))
            learner = await in_thread(Learner, self.shape.values, names)
            self.learner = self.learner or learner
        while self._corrections:
            waiting = self._corrections
            self._corrections = []
            try:
                vectors = await embed([correction["text"] for correction in waiting])
            except BaseException:
                self._corrections += waiting
                raise
            await in_thread(self._learn_corrections, vectors, waiting)
        return self.learner

    def _take(self, entry: dict[str, Any]) -> None:
        if correction := entry.get("correction"):
            if correction.get("is_whole", True) and correction["owner"] is not None:
                self._corrections.append(correction)
        elif example := entry.get("example"):
            if "vector" in example:
                self._examples.append((unpacked(example["vector"]), example["answer"]))
            for stage, words, differs in example.get("words", ()):
                self.word_risks[stage].learn(words, differs)
        elif "outcome" in entry:
            self._outcomes += 1
            if not (outcome := Outcome.of(entry["outcome"])).left_out:
                self.evidence.add(outcome)
            if self.evidence.has_drifted:
                self.evidence = Evidence(follows_drift=True)
                self._policy_count = 0
                self._drifted_at = len(self._examples)
                self.policy = Policy((), self._cascade.is_free, self._cascade.agreement)

    def _due(self, batches: int) -> tuple[bool, bool]:
        """Whether that many batches wait for the learner, and whether they do for the policy. Batches grow in time."""
        examples = self.learner and len(self._examples) >= batches * min(1 + self.learner.examples // 50, 16)
        count = self.evidence.count
        return bool(examples), count - self._policy_count >= batches * min(max(count // 25, 10), 100)

    def _learn(self) -> None:
        examples, policy = self._due(1)
        if examples:
            self._learn_examples()
        with self._learning:
            with self._reading:
                if not (policy and self._due(1)[1]):  # Another thread may just have done it.
                    self._is_loading = False
                    return
                evidence = self.evidence
                outcomes = list(evidence.recent)
                self._policy_count = evidence.count
            renewed = Policy(outcomes, self._cascade.is_free, evidence.aim(self._cascade.agreement))
            with self._reading:
                self._is_loading = False
                if evidence is self.evidence:
                    self.policy = renewed

    def _learn_examples(self) -> None:
        assert self.learner
        with self._learning:
            with self._reading:
                examples = self._examples
                self._examples = []
                drifted_at = self._drifted_at
                self._drifted_at = None
            if drifted_at is not None:
                self.learner.learn(examples[:drifted_at])
                self.learner.loosen()
                self.learner.learn(self._learnt_corrections, are_corrections=True)
            self.learner.learn(examples[drifted_at:])

    def _learn_corrections(self, vectors: Array, corrections: list[dict[str, Any]]) -> None:
        assert self.learner
        with self._learning:
            shared = []
            for vector, correction in zip(vectors, corrections, strict=True):
                if owner := correction["owner"]:  # A new dict, since another thread may be reading the old one.
                    self._corrected[owner] = self._corrected.get(owner, {}) | {correction["request"]: vector}
                else:
                    shared.append((vector, correction["answer"]))
            self.learner.learn(shared, are_corrections=True)
            self._learnt_corrections += shared
