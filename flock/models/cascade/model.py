"""`Cascade` and `Learned`. NumPy is imported when a cascade is first asked."""

from __future__ import annotations

import threading
import uuid
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from flock.common.extras import needs
from flock.common.threads import run_blocking
from flock.common.values import keep_latest
from flock.errors import ModelError, WiringError, shorten
from flock.extend import AskInner, CompositeModel, FlockContext, Store
from flock.messages import ChatModel, Reply, Request, text_of
from flock.models.cascade.comparing import Same
from flock.models.cascade.instructions import follows_from_template, rendered
from flock.models.cascade.log import TASKS
from flock.models.cascade.report import Savings, read_savings
from flock.models.cascade.shape import digest, shape_of
from flock.models.choice import as_model
from flock.models.embeddings import Embedder, resolve_embedder

if TYPE_CHECKING:
    from flock.models.cascade.task import Task

MAX_STAGES = 10
_TASKS_HELD = 128
_JOURNALS_HELD = 16
"""What leaves memory is read from the journal again when it is needed."""


class Learned:
    """A cascade's stage that learns the reference's answers, for outputs with closed values. It makes no model call.

    `embedder` is a name, an `Embedder`, or a function from a list of texts to their vectors.
    """

    name = "learned"

    def __init__(self, embedder: str | Embedder | Callable[[list[str]], Any] | None = None) -> None:
        self.given_embedder = embedder
        self.embedder = resolve_embedder(embedder)

    def __repr__(self) -> str:
        return "Learned()" if self.given_embedder is None else f"Learned({self.embedder.name!r})"

    def identity(self) -> Mapping[str, Any]:
        """The JSON values that decide what it learns."""
        return {"learned": self.embedder.identity()}


class Cascade(CompositeModel):
    """A model made of stages, cheapest first. The last is the reference, and at first it answers everything.

    A cheaper stage answers alone where the evidence says that `agreement` of all replies stay the reference's. `same`
    compares free text: a function of two values of a field, or a sentence for the reference to judge by. `seed` decides
    which answers are audited.
    """

    def __init__(
        self,
        stages: Sequence[str | ChatModel | Learned],
        agreement: float = 0.95,
        *,
        same: Same | None = None,
        seed: int = 0,
    ) -> None:
        _check_stages(stages)
        _check_settings(agreement, same, seed)
        self.given_stages = tuple(stages)
        self.stages = tuple(stage if isinstance(stage, Learned) else as_model(stage) for stage in stages)
        self.agreement = float(agreement)
        self.same = same
        self.seed = seed
        self.learned = next((stage for stage in self.stages if isinstance(stage, Learned)), None)
        self.is_free = [isinstance(stage, Learned) for stage in self.stages[:-1]]
        names = [stage.name for stage in self.stages]
        self.stage_names = [f"{name} #{at + 1}" if names.count(name) > 1 else name for at, name in enumerate(names)]
        self.name = f"cascade({', '.join(names)})"
        self._lock = threading.Lock()
        self._marks = weakref.WeakKeyDictionary[Store, str]()
        self._stores: dict[str, Store] = {}
        self._tasks: dict[str, Task] = {}
        self._revisions: dict[str, str] = {}
        self._warned: set[int] = set()

    def __repr__(self) -> str:
        return f"Cascade({list(self.stages)!r}, agreement={self.agreement})"

    def __deepcopy__(self, memo: Any) -> Cascade:
        return self

    def report(self) -> Savings:
        """What it has saved on each task, by the journals of the flocks that have asked it in this process.

        `Journal(path).savings()` reads the same without the flock.
        """
        return run_blocking(read_savings(list(self._stores.values()), self._fingerprint()))

    @property
    def models(self) -> Sequence[ChatModel]:
        """The stages that are models."""
        return [stage for stage in self.stages if not isinstance(stage, Learned)]

    def max_calls(self) -> int | None:
        """One for each model, and with a judge one more for each cheap one."""
        calls = super().max_calls()
        return calls and calls + (len(self.models) - 1) * isinstance(self.same, str)

    def context_tokens(self) -> int:
        """The reference's size. No prompt is cut to fit a smaller stage, which fails on it and is passed over."""
        return self.models[-1].context_tokens()

    def identity(self) -> Mapping[str, Any]:
        """Its stages, and what it asks of them."""
        return {"name": self.name, "stages": self._fingerprint(), "agreement": self.agreement}

    async def respond(self, request: Request, ask: AskInner, context: FlockContext) -> Reply:
        """Ask the stages in turn, until one is sure enough."""
        from flock.models.cascade.answering import Answering

        return await Answering(self, await self._task_for(request, context), request, ask, context).reply()

    async def may_reuse(self, request: Request, context: FlockContext) -> bool:
        """Whether the step cache may answer this request. It may not once a person has corrected it."""
        from flock.models.cascade.question import Question

        if not self.learned:
            return True
        question = Question(await self._task_for(request, context), request, context)
        return await question.is_settled_by_cache()

    def _warn(self, stage: int, error: ModelError) -> None:
        """Once for each stage, so that a wrong key does not silently cost the savings."""
        if stage not in self._warned:
            self._warned.add(stage)
            warnings.warn(f"A cascade's stage failed, so the next was asked. {error}", stacklevel=1)

    def _fingerprint(self) -> str:
        same = self.same if isinstance(self.same, str | None) else getattr(self.same, "__qualname__", "function")
        return digest([[dict(stage.identity()) for stage in self.stages], same])

    async def _task_for(self, request: Request, context: FlockContext) -> Task:
        """Each version of a task is learnt by itself, and so is each rendering of its instructions."""
        from flock.models.cascade.task import Task

        store = context.store
        schema = request.schema
        cascade = self._fingerprint()
        name = context.agent.name if context.asker == "agent" else f"{context.agent.name}:{context.asker}"
        template = request.template or [text_of(m) for m in request.messages if m.get("role") == "system"]
        form = [schema and [schema.json, schema.description], dict(request.settings)]
        instructions = rendered(request, context)
        id = digest([name, cascade, request.template, instructions, *form])
        mark = self._marks.get(store) or await self._mark(store)
        self._drop_deleted(mark, await store.revision())
        if not (task := self._tasks.get(mark + id)):
            # Release 0.2 kept one log for all the renderings of a template. It goes on only if there was just one.
            older_id = digest([name, cascade, template, *form])
            older = await store.get(TASKS, older_id)
            goes_on = older and older.get("id", id) == id and follows_from_template(instructions, request, context)
            task = Task(self, older_id if goes_on else id, name, shape_of(schema))
            about = {"name": name, "cascade": cascade, "stages": self.stage_names, "agreement": self.agreement}
            await store.put(TASKS, task.id, about | {"values": task.shape.values, "id": id}, shared=True)
        with self._lock:
            task = self._tasks.get(mark + id, task)
            keep_latest(self._tasks, mark + id, task, _TASKS_HELD)
            keep_latest(self._stores, mark, store, _JOURNALS_HELD)
        return task

    def _has_other_versions(self, task: Task) -> bool:
        with self._lock:
            return any(other.name == task.name and other.id != task.id for other in self._tasks.values())

    def _drop_deleted(self, mark: str, revision: str) -> None:
        """After a deletion, a journal's tasks are learnt anew from what is left."""
        with self._lock:
            if self._revisions.get(mark, "") != revision:
                self._revisions[mark] = revision
                self._tasks = {key: task for key, task in self._tasks.items() if not key.startswith(mark)}

    async def _mark(self, store: Store) -> str:
        """What tells one journal from another, so that flocks which share one also share what is in memory."""
        if not await store.read("cascade", limit=1):
            await store.put("cascade", uuid.uuid4().hex, uuid.uuid4().hex, shared=True)
        ((_, _, first),) = await store.read("cascade", limit=1)  # Runs that begin together each put one.
        return self._marks.setdefault(store, first)


def _check_stages(stages: Sequence[object]) -> None:
    is_a_list = isinstance(stages, list | tuple) and 2 <= len(stages) <= MAX_STAGES
    _require(is_a_list, f"takes a list of 2 to {MAX_STAGES} stages, cheapest first")
    _require(Learned not in stages, "takes Learned(), with its brackets")
    _require(not isinstance(stages[-1], Learned), "ends in its reference, which must be a model, not Learned()")
    _require(sum(isinstance(stage, Learned) for stage in stages) <= 1, "takes only one Learned()")
    _require(not any(isinstance(stage, Cascade) for stage in stages), "takes no other cascade; list its stages")


def _check_settings(agreement: object, same: object, seed: object) -> None:
    is_a_share = isinstance(agreement, int | float) and 0.5 <= agreement < 1
    _require(is_a_share, f"takes an agreement from 0.5 to below 1, such as 0.95, not {shorten(repr(agreement), 40)}")
    is_a_sentence = isinstance(same, str) and bool(same.strip())
    _require(same is None or callable(same) or is_a_sentence, "takes a function or a sentence as same=")
    _require(isinstance(seed, int), "takes a whole number as seed=")
    _require(find_spec("numpy") is not None, needs("learn"))


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise WiringError(f"A Cascade {what}.")
