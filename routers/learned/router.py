"""Chooses the next agent by examples, and is unsure where it might break `max_error`."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import threading
import warnings
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

from pydantic import Field, PositiveInt, field_validator

from flock.agents.handoff import FINISH
from flock.common.extras import needs
from flock.common.threads import in_background, run_blocking, turn_at
from flock.common.values import batches
from flock.errors import InputError, RoutingError, WiringError, shorten
from flock.extend import (
    MISSING,
    AnyAgent,
    Condition,
    Declaration,
    Definition,
    FlockContext,
    FlockRouter,
    Route,
    Shortlist,
)
from flock.handoff import HandOffRequest
from flock.models.embeddings import Embedder, resolve_embedder
from flock.routers.base import ConfiguredRouter, RouterConfig, Target, hand_to, missing_value, route_to
from flock.routers.keywords import LearnedKeywords
from flock.routers.learned.redacting import add_hooked, require_no_hook_of

if TYPE_CHECKING:  # These need NumPy and SciPy, so they are imported at the first fit.
    from flock.routers.learned.calibration import Calibration, Promise
    from flock.routers.learned.fitted import Fit

MAX_EXAMPLES = 500_000
_EXAMPLES_SHOWN = 3
_BATCH = 512
_EMBEDDER_DRIFT = 0.1  # The squared distance at a cosine of 0.95, which allows for a quantised copy.


class LearnedRouterConfig(RouterConfig):
    """The settings of a `LearnedRouter`, for its `config=`. They are described there."""

    input_field: str
    examples: dict[str, list[str]] = Field(default_factory=dict, repr=False)
    max_error: float | None = Field(default=0.02, gt=0, lt=1)
    confidence: float = Field(default=0.9, gt=0, lt=1)
    embedder: Any = None
    shortlist: PositiveInt = 5
    fallback_agent: Target | None = None

    @field_validator("examples")
    @classmethod
    def _are_usable(cls, examples: dict[str, list[str]]) -> dict[str, list[str]]:
        if (count := sum(map(len, examples.values()))) > MAX_EXAMPLES:
            raise ValueError(f"it takes up to {MAX_EXAMPLES:,} examples, not {count:,}; give it a random sample")
        return {route: [text for text in texts if text.strip()] for route, texts in examples.items()}


@dataclass(frozen=True, slots=True)
class Prediction:
    """A learned router's choice for one text."""

    agent: str
    confidence: float
    routed: bool
    """False if the router would be unsure."""
    reasoning: str
    likeliest: dict[str, list[str]]
    """The likeliest agents, each with its nearest examples."""


class _Fitted(NamedTuple):
    learned: Fit
    calibration: Calibration


class LearnedRouter(ConfiguredRouter[LearnedRouterConfig]):
    """Chooses the next agent by the examples that a message is most like.

    It needs no chat model, so use it when a call for each choice is too slow or too dear.

    Args:
        config: The settings below as one object, in place of keywords.
        input_field: The name of the value that holds the message.
        examples: For each agent's name, messages that belong to it.
        max_error: The share of routed messages that may go wrong. It is unsure of a message that might break this.
            None always routes.
        confidence: How sure it must be that `max_error` holds, for messages like the examples.
        embedder: A name, an `Embedder`, or a function from a list of texts to their vectors.
        shortlist: How many of its agents the next router is offered when it is unsure.
        fallback_agent: Takes the messages that it is unsure of.

    Raises:
        WiringError: A setting is unknown or cannot work.
        RoutingError: In a run, the message is missing or is not text.
    """

    def __init__(self, config: LearnedRouterConfig | None = None, **fields: Unpack[LearnedKeywords]) -> None:
        super().__init__(config, **fields)
        self._lock = threading.Lock()
        self._fitted_for: tuple[Any, ...] = ()
        self._hooked: dict[str, str] = {}
        """The examples that hooks have seen for the next fit, each with what they left of it."""
        self._fitting: concurrent.futures.Future[_Fitted]
        self._embedder: Embedder

    def fit(self) -> Promise:
        """Learn now, and not at the first decision. Says what the examples support."""
        return run_blocking(self._fitted()).calibration.promise

    def predict(self, texts: Iterable[str]) -> list[Prediction]:
        """What it would decide for each text, outside any run."""
        if isinstance(texts, str):
            raise InputError("predict takes a list of texts. Put a single one in brackets.")
        listed: list[Any] = list(texts)
        for number, text in enumerate(listed, 1):
            if not isinstance(text, str):
                raise InputError(f"predict takes texts, but number {number:,} is {shorten(repr(text), 80)}.")
        return [prediction for batch in batches(listed, _BATCH) for prediction in run_blocking(self._predict(batch))]

    def learn_from(self, journal: str | os.PathLike[str], agent: str, *, decisions: bool = True) -> Self:
        """A router that also knows the corrections to `agent`'s routing, and the choices that a model made there.

        With `decisions`, `max_error` bounds how often it disagrees with that model, not how often it is wrong.
        """
        from flock.journal import Journal

        routes = {text: route for route, texts in self.config.examples.items() for text in texts}
        corrected = dict[str, str]()
        chosen = dict[str, str]()
        read = False
        for decision in Journal(journal).decisions(agent):
            if isinstance(text := decision.values.get(self.config.input_field), str):
                read = True
                if decision.correction:
                    corrected.setdefault(text, decision.correction)
                elif decisions and decision.hand_off.decided_by == "model" and decision.hand_off.next_agent:
                    chosen.setdefault(text, decision.hand_off.next_agent)
        if not read:
            warnings.warn(
                f"Nothing was learned: {journal} holds no routing decision of {agent!r} with text in "
                f"{self.config.input_field!r}.",
                stacklevel=2,
            )
        routes |= corrected
        unseen = [text for text in chosen if text not in routes][: max(0, MAX_EXAMPLES - len(routes))]
        examples: dict[str, list[str]] = {route: [] for route in self.config.examples}
        for text, route in (routes | {text: chosen[text] for text in unseen}).items():
            if route != FINISH or route in examples:  # It can learn only which agent comes next.
                examples.setdefault(route, []).append(text)
        return type(self)(self.config, examples=examples)

    def save(self, path: str | os.PathLike[str]) -> None:
        """One file of arrays and JSON. Of the embedder, only the name is kept."""
        learned = run_blocking(self._fitted()).learned
        config = self.config
        settings = config.model_dump(include={"input_field", "max_error", "confidence", "shortlist"})
        if isinstance(config.fallback_agent, FlockRouter):
            raise WiringError("A router cannot be saved as the fallback_agent. Join it with `|` after loading.")
        fallback = getattr(config.fallback_agent, "name", config.fallback_agent)
        name = None if callable(config.embedder) else self._embedder.name
        learned.save(Path(path), settings | {"embedder": name, "fallback_agent": fallback})

    @classmethod
    def load(cls, path: str | os.PathLike[str], **changes: Any) -> Self:
        """`changes` replace saved settings. The embedder must give the same vectors as before."""
        _require_extra()
        from flock.routers.learned.fitted import Fit

        learned, settings = Fit.load(Path(path))
        if not (settings | changes).get("embedder"):
            raise WiringError(f"{path} was fitted with an embedding function. Pass it again, as embedder=.")
        examples: dict[str, list[str]] = {route: [] for route in learned.routes}
        for text, label in zip(learned.texts, learned.labels, strict=False):
            examples[learned.routes[label]].append(text)
        router = cls(**{**settings, "examples": examples, **changes})
        run_blocking(router._fitted(None if "examples" in changes else learned))
        if "embedder" in changes and "examples" not in changes:
            (vector,) = router._embedder.embed(learned.kernel.examples[-1:])  # An agent's name, which no hook redacts.
            known = learned.vectors[-1]
            if vector.shape != known.shape or ((vector - known) ** 2).sum() > _EMBEDDER_DRIFT:
                raise WiringError(f"{router._embedder.name} is not the embedder that {path} was fitted with.")
        return router

    def __repr__(self) -> str:
        config = self.config
        examples = f"{sum(map(len, config.examples.values())):,} examples of {len(config.examples):,} agents"
        return f"LearnedRouter(input_field={config.input_field!r}, max_error={config.max_error}, {examples})"

    async def route(self, current_agent: AnyAgent, result: dict[str, Any], context: FlockContext) -> HandOffRequest:
        config = self.config
        text = context.get_variable(config.input_field, MISSING)
        if text is MISSING:
            raise missing_value(config.input_field, context)
        if not isinstance(text, str):
            found = shorten(repr(text))
            raise RoutingError(
                f"The router of {current_agent.name!r} reads text from {config.input_field!r}, which is {found}."
            )
        unsure = partial(hand_to, config.fallback_agent, "unsure", (current_agent, result, context))
        if config.max_error is not None and not self._has_examples():
            return await unsure(reasoning="It has no examples of two agents yet.")
        (guess,) = await self._predict([text], context)
        if guess.routed:
            return HandOffRequest(
                guess.agent, confidence=guess.confidence, reasoning=guess.reasoning, decided_by="examples"
            )
        context.shortlist = Shortlist(guess.likeliest, config.examples.keys() - guess.likeliest.keys())
        return await unsure(confidence=guess.confidence, reasoning=guess.reasoning)

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        config = self.config
        doubts = [] if config.max_error is None else [route_to(config.fallback_agent, "unsure", label="unsure")]
        calls = int(resolve_embedder(config.embedder).is_hosted)
        return Declaration(
            calls, routes=[*map(Route, config.examples), *doubts], conditions=[Condition(config.input_field)]
        )

    def _has_examples(self) -> bool:
        return sum(map(bool, self.config.examples.values())) >= 2

    async def _predict(self, texts: list[str], context: FlockContext | None = None) -> list[Prediction]:
        learned, calibration = await self._fitted()
        from flock.routers.learned.classifier import score
        from flock.routers.learned.fitted import readable

        texts = list(map(readable, texts))
        embedder = self._embedder
        vectors = await embedder.embed_async(texts, context=context)
        if vectors.shape[1] != learned.vectors.shape[1]:
            raise WiringError(f"{embedder.name} is not the embedder that this router was fitted with.")
        cosines = vectors @ learned.vectors.T
        scores = score(cosines, texts, learned.weights, learned.kernel)
        confidence = calibration.confidence(scores.margin)
        predictions = []
        for row, by_route in enumerate(scores.by_class):
            ranked = (-by_route).argsort()[: self.config.shortlist]
            likeliest = {learned.routes[r]: learned.nearest_texts(cosines[row], r, _EXAMPLES_SHOWN) for r in ranked}
            best = next(iter(likeliest))
            doubt = None
            if calibration.promise.more_examples:
                doubt = self._shortfall(calibration.promise)
            elif scores.familiarity[row] < calibration.min_familiarity:
                doubt = "The message is unlike every example."
            elif scores.margin[row] < calibration.min_margin:
                doubt = f"{best!r} does not lead clearly enough for max_error={self.config.max_error}."
            why = doubt or f"It is like {shorten(next(iter(likeliest[best]), best), 100)!r}."
            predictions.append(Prediction(best, round(float(confidence[row]), 4), doubt is None, why, likeliest))
        return predictions

    async def _fitted(self, learned: Fit | None = None) -> _Fitted:
        """Fitted once for all runs and loops, in a thread that a run's cancellation does not disturb."""
        if self._is_stale():
            require_no_hook_of(self)
            # Of the runs that begin together on a loop, only one shows the examples to its hooks.
            async with turn_at(("fit", id(self))):
                if self._is_stale():
                    await self._start_fit(learned)
        fitting = self._fitting
        return fitting.result() if fitting.done() else await asyncio.shield(asyncio.wrap_future(fitting))

    def _settings(self) -> tuple[Any, ...]:
        """Examples that were edited in place are equal to their copy, so their id is among these."""
        config = self.config
        counts = [len(texts) for texts in config.examples.values()]  # Examples may be added in place.
        return id(config.examples), config.examples, counts, config.embedder, config.max_error, config.confidence

    def _is_stale(self) -> bool:
        return self._fitted_for != self._settings() or bool(self._fitting.done() and self._fitting.exception())

    async def _start_fit(self, learned: Fit | None) -> None:
        if not self._has_examples():
            raise WiringError("A LearnedRouter needs examples of at least two agents.")
        _require_extra()
        from flock.routers.learned.fitted import readable

        settings = self._settings()
        embedder = resolve_embedder(self.config.embedder)
        examples = {route: list(texts) for route, texts in self.config.examples.items()}
        hooked = self._hooked
        if embedder.is_hosted and not learned:
            await add_hooked(hooked, map(readable, chain(*examples.values())), self, embedder)

        async def embed(texts: list[str]) -> Any:
            """Runs share the fit, so it is not subject to the limits of the one that happens to start it."""
            return (await embedder.embed_with_usage([hooked.get(text, text) for text in texts]))[0]

        with self._lock:
            if self._is_stale():
                self._embedder = embedder
                self._fitting = in_background(self._fit(learned, examples, embed))
                self._fitted_for = settings
                self._hooked = {}

    async def _fit(
        self, learned: Fit | None, examples: dict[str, list[str]], embed: Callable[[list[str]], Awaitable[Any]]
    ) -> _Fitted:
        from flock.routers.learned.calibration import Calibration
        from flock.routers.learned.fitted import Fit

        config = self.config
        learned = learned or await Fit.of(examples, embed)
        calibration = Calibration(
            learned.margin, learned.familiarity, learned.right, config.max_error, config.confidence
        )
        if calibration.promise.more_examples:
            warnings.warn(
                f"LearnedRouter is unsure of every message. {self._shortfall(calibration.promise)}", stacklevel=1
            )
        return _Fitted(learned, calibration)

    def _shortfall(self, promise: Promise) -> str:
        return (
            f"With {promise.examples:,} examples it can promise max_error={promise.lowest_max_error:g} at "
            f"{self.config.confidence:.0%} confidence. For {self.config.max_error:g} it needs at least "
            f"{promise.more_examples:,} more examples."
        )


def _require_extra() -> None:
    if find_spec("numpy") is None or find_spec("scipy") is None:
        raise WiringError(f"LearnedRouter {needs('learn')}")
