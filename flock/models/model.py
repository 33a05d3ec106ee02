"""A model with its limits, retries, fallbacks and price."""

from __future__ import annotations

import asyncio
import copy
import functools
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from contextvars import Context
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any

from flock.common.log import log
from flock.common.redaction import digest, is_secret, public_query, public_url, redact, secrets_in
from flock.common.values import without_empty, without_none
from flock.engine.llm.composite import CompositeModel
from flock.errors import ContextOverflowError, LimitError, ModelError, WiringError, shorten
from flock.messages import ChatModel, OnText, Reply, Request, Usage
from flock.models.adapting.content import with_note
from flock.models.adapting.reasoning import Effort
from flock.models.arguments import DEFAULT_RETRIES, checked_arguments, require
from flock.models.calling.failures import Failure
from flock.models.calling.gate import Gate
from flock.models.calling.listener import Listener
from flock.models.calling.pacing import Pacer
from flock.models.calling.retries import can_retry, retry
from flock.models.catalog.prices import FREE, Metered, Price, listed_price
from flock.models.catalog.table import table_entry
from flock.models.catalog.tokens import estimate_input, estimate_output
from flock.models.choice import as_model
from flock.models.keys import is_elsewhere, withheld
from flock.models.routes import Endpoint, Route, Send, is_http_url, plugged_in

if TYPE_CHECKING:
    from flock.models.batch_apis.base import BatchApi

_UNLISTED_CONTEXT = 8192


@dataclass(frozen=True, repr=False)
class _Link:
    """What belongs to one address and key, and starts afresh when the environment names another."""

    endpoint: Endpoint
    send: Send
    pacer: Pacer


class Model:
    """A chat model. Its limits are shared by every run and thread that uses this object.

    Args:
        name: The provider and the model, as in "openai/gpt-4o-mini".
        api_base: The address of a server other than the provider's own.
        api_key: By default the provider's environment variable, which goes only to that provider's address.
        max_retries: How often a request is sent again after a passing failure.
        timeout: In seconds for each attempt.
        fallbacks: Models that are asked in order when this one fails.
        max_concurrency: The most requests in flight.
        rpm: The most requests a minute.
        tpm: The most tokens a minute.
        price: US dollars for a million input tokens and a million output tokens, in place of the listed price.
        temperature: For every call, unless an agent has its own.
        max_tokens: The longest reply, unless an agent has its own.
        extra: Any other request parameters.
        context_tokens: The size of its context, where LiteLLM's table lacks it.
        reasoning: How hard it thinks, from "none" to "max". A model that lacks the level gets its nearest.

    Raises:
        WiringError: A setting cannot work.
    """

    def __init__(
        self,
        name: str,
        api_base: str | None = None,
        api_key: str | None = None,
        *,
        max_retries: int = DEFAULT_RETRIES,
        timeout: float | None = None,
        fallbacks: Sequence[str | ChatModel] | None = None,
        max_concurrency: int | None = None,
        rpm: float | None = None,
        tpm: float | None = None,
        price: tuple[float, float] | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        extra: Mapping[str, Any] | None = None,
        context_tokens: int | None = None,
        reasoning: Effort | None = None,
    ) -> None:
        self.name = name
        given = {
            "api_base": api_base,
            "max_retries": max_retries,
            "timeout": timeout,
            "rpm": rpm,
            "tpm": tpm,
            "max_concurrency": max_concurrency,
            "max_tokens": max_tokens,
            "context_tokens": context_tokens,
            "price": price,
            "temperature": temperature,
            "reasoning": reasoning,
            "extra": extra,
            "fallbacks": fallbacks,
        }
        self._given = checked_arguments(name, api_key, given)
        """The arguments that a saved flock writes down: all but the key and the defaults."""
        self._route = Route.to(name, api_base, api_key, timeout, extra or ())
        self._plugin = plugged_in(name)
        require(name, not self._plugin or api_base is api_key is None, "its provider takes no api_base or api_key here")
        self._max_retries = max_retries
        self._fallbacks = [as_model(fallback) for fallback in fallbacks or ()]
        self._slots = Gate(max_concurrency) if max_concurrency else nullcontext()
        self._rpm = rpm
        self._tpm = tpm
        self._given_price = Price.per_million(*price) if price else None
        sampling = {"temperature": temperature, "max_tokens": max_tokens, "reasoning_effort": reasoning}
        self._settings = {**(extra or {}), **without_none(sampling)}
        self._context_tokens = context_tokens or (self._settings.get("num_ctx") if self._route.is_ollama else None)
        self._has_warned = False
        self._keyed: dict[str, Model] = {}
        self._link: _Link | None = None
        self._linking = threading.Lock()

    def __setattr__(self, name: str, value: Any) -> None:
        if type(self) is Model and name != "name" and not name.startswith("_") and not hasattr(Model, name):
            raise WiringError(f"A model's `{name}` cannot be assigned. Make a new Model({self.name!r}, {name}=...).")
        super().__setattr__(name, value)

    def __deepcopy__(self, memo: object) -> Model:
        """Copies of an agent or a flock share their model, and so its limits."""
        return self

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def with_api_key(self, key: str, given_with: ChatModel | None = None) -> Model:
        """The same model under `key`, unless it has a key of its own, needs none, or is not where the key belongs.

        A key belongs to the provider or server of the model that it was `given_with`. If that takes no key, it goes to
        this model's provider, as one from the environment would, and not to some other `api_base`.
        """
        route = self._route
        if isinstance(given_with, Model) and given_with._takes_key:
            belongs = route.key_holder() == given_with._route.key_holder()
        else:
            belongs = not is_elsewhere(route.name, route.api_base)
        if not (belongs and self._takes_key):
            return self
        if key not in self._keyed:
            keyed = copy.copy(self)
            keyed._route = replace(self._route, api_key=key)
            keyed._link = None
            self._keyed.setdefault(key, keyed)
        return self._keyed[key]

    @property
    def _takes_key(self) -> bool:
        return not (self._route.is_embedded or self._plugin or self.has_api_key)

    @property
    def has_api_key(self) -> bool:
        """Whether it was given a key, which `arguments` leaves out."""
        return self._route.api_key is not None

    @property
    def only_asks_providers(self) -> bool:
        """False if a plug-in, or a fallback of another class, may do work of its own."""
        return not self._plugin and all(type(one) is Model and one.only_asks_providers for one in self._fallbacks)

    def arguments(self) -> dict[str, Any]:
        """The arguments that would build this model again, other than its name, its key and any default."""
        return dict(self._given)

    def context_tokens(self) -> int:
        """How many tokens a request may have, with the fallbacks too. See `knows_context`."""
        own = self._known_context or _UNLISTED_CONTEXT
        return min([own, *(fallback.context_tokens() for fallback in self._fallbacks)])

    def knows_context(self) -> bool:
        """Whether `context_tokens()` rests on sizes that were given or are listed, with none assumed."""
        others = (fallback.knows_context() for fallback in self._fallbacks if hasattr(fallback, "knows_context"))
        return self._known_context is not None and all(others)

    def has_price(self) -> bool:
        """Whether every reply's cost will be known, from the fallbacks too."""
        states_cost = self._plugin.has_price() if self._plugin else self._route.name.startswith("openrouter/")
        return (states_cost or self._price is not None) and all(fallback.has_price() for fallback in self._fallbacks)

    def has_batch_api(self) -> bool:
        """Whether a deferred batch can send its requests, and its fallbacks', to a provider's batch API."""
        return self._route.has_batch_api() and all(map(has_batch_api, self._fallbacks))

    def identity(self) -> Mapping[str, Any]:
        """The JSON values that decide what the model answers, for the step cache. Never a key."""
        base = self._route.keyed_address()
        base = base if base and is_http_url(base) else None
        headers = {**(self._settings.get("headers") or {}), **(self._settings.get("extra_headers") or {})}
        # Present only where they are used, so that the keys of other models' cached steps still match.
        rare = {
            "query": base and public_query(base),
            "headers": {name.lower(): digest(value) for name, value in headers.items()},
            "provider": self._plugin and dict(self._plugin.identity()),
        }
        return {
            "name": self.name,
            "api_base": base and public_url(base),
            "settings": {key: value for key, value in self._settings.items() if not is_secret(key)},
            "fallbacks": [dict(fallback.identity()) for fallback in self._fallbacks],
            **without_empty(rare),
        }

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Answer one request, streaming only if `on_text` is given. Raises `ModelError`."""
        # A fallback shares the listener of the model that it stands in for.
        listener = on_text if on_text is None or isinstance(on_text, Listener) else Listener(on_text, request.observer)
        errors: tuple[tuple[str, ModelError], ...] = ()
        for fallback in (None, *self._fallbacks):
            if fallback:
                log.warning("{}{}; falling back to {}", *errors[-1], fallback.name)
                if listener:
                    listener.restart()
            try:
                reply = await (fallback.complete if fallback else self._retried)(request, listener)
            except ModelError as error:
                errors += (("" if fallback else f"{self.name}: ", error),)
            else:
                if listener:
                    listener.finish()
                if errors and (wasted := _usage_of(errors)):
                    reply.usage += replace(wasted, calls=0)
                return reply
        combined = _combined(errors)
        combined.usage = _usage_of(errors)
        raise combined  # Outside any handler, so that no cause carries a key along.

    async def _retried(self, request: Request, listener: Listener | None) -> Reply:
        endpoint = self._route.endpoint()
        link = self._link
        if link is None or link.endpoint != endpoint:
            link = await self._connect(endpoint)
        if request.defer and self._route.has_batch_api():
            link = replace(link, pacer=Pacer(None, None))  # A batch does not count towards the rate limits.
            request.observer.cut_off(Usage())  # Nothing is in flight, so a cancellation costs nothing.
            request = replace(request, defer=partial(request.defer, self._price or FREE))
        elif request.defer:
            request = replace(request, defer=None)
        if self._fallbacks and not self._max_retries and link.pacer.is_paused:
            raise Failure("still rate-limited", status=429)
        if self._settings:
            request = replace(request, settings={**self._settings, **request.settings})
        if self._known_context is None and not self._has_warned:
            self._warn_if_size_matters(request)
        return await retry(self.name, self._max_retries, partial(self._attempt, link, request, listener))

    async def _attempt(
        self, link: _Link, request: Request, listener: Listener | None, earlier: Failure | None
    ) -> Reply:
        if listener:
            listener.restart()
        if earlier and earlier.is_slip:
            note = f"Your last reply could not be used ({earlier}). Please reply again, and correct that."
            request = replace(request, messages=with_note(request.messages, note))
        wasted = earlier.wasted if earlier else ()
        tokens = estimate_input(request) + (request.settings.get("max_tokens") or 0) if self._tpm else 0
        request.observer.cut_off(Usage())
        async with self._slots:
            sent_at = await link.pacer.wait_turn(tokens)
            try:
                request.observer.sending()
                reply = await self._send(link, request, listener)
            except asyncio.CancelledError:
                request.observer.cut_off(self._priced(request, Reply(), Usage()))
                raise
            except LimitError:
                link.pacer.failed(sent_at, tokens)
                raise
            except Failure as failure:
                link.pacer.failed(sent_at, tokens)
                failure.wasted += wasted
                if failure.wasted:
                    failure.usage = self._priced(request, Reply(), reduce(add, failure.wasted))
                if failure.status == 429 and can_retry(failure):
                    strays = earlier.strays if earlier else 0
                    failure.strays = 0 if link.pacer.slow_down(sent_at, failure.retry_after, strays) else strays + 1
                    failure.queued = not self._fallbacks and link.pacer.serves_others(sent_at)
                # A host that has answered before is having a bad moment; one that never has is misnamed.
                failure.affects_all |= failure.unreachable and not link.pacer.answers
                secrets = (link.endpoint[1], *secrets_in(request.settings))
                hint = withheld(self._route.name, self._route.api_base, self._route.api_key, failure.status)
                failure.args = (shorten(redact(str(failure), secrets), 1000) + hint,)
                raise
        reply.model = self.name
        reply.usage = self._priced(request, reply, sum(wasted, reply.usage))
        link.pacer.answered(sent_at, reply.usage.total_tokens - tokens)
        return reply

    async def _send(self, link: _Link, request: Request, listener: Listener | None) -> Reply:
        seconds = self._route.timeout
        on_text: OnText | None = listener
        if seconds and not request.defer and (longest := self._route.longest_reply(request.settings)) > seconds:
            seconds = longest  # It is streamed, and only a silence is held to the timeout.
            on_text = listener or (lambda _: None)
        try:
            async with asyncio.timeout(None) as deadline:
                if seconds:  # A loop keeps cancelled timers for a while, and this one must not keep the run with it.
                    Context().run(deadline.reschedule, asyncio.get_running_loop().time() + seconds)
                return await link.send(request, on_text)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise Failure(f"timed out after {seconds:g} s", transient=True) from None

    async def _connect(self, endpoint: Endpoint) -> _Link:
        send = await self._transport(endpoint)
        with self._linking:  # The first of several callers wins, and all share its pacer.
            if self._link is None or self._link.endpoint != endpoint:
                self._link = _Link(endpoint, send, Pacer(self._rpm, self._tpm))
            return self._link

    async def _transport(self, endpoint: Endpoint) -> Send:
        if self._plugin:
            return self._plugin.complete
        return await self._route.connect(endpoint, self._known_context or _UNLISTED_CONTEXT)

    def _priced(self, request: Request, reply: Reply, usage: Usage) -> Usage:
        """A call's usage with its cost: by the price that was given, or the provider's word, or the listed price."""
        cost = usage.cost if isinstance(usage, Metered) or self._plugin else None
        if not usage.total_tokens:  # A server that reports nothing must not make budgets endless.
            usage = Usage(1, estimate_input(request), estimate_output(reply))
        if self._price and (cost is None or self._given_price):
            cost = self._price.of(usage)
        return Usage(1, usage.input_tokens, usage.output_tokens, cost, usage.cached_tokens)

    def _warn_if_size_matters(self, request: Request) -> None:
        if self._route.is_ollama or estimate_input(request) > _UNLISTED_CONTEXT / 2:
            self._has_warned = True
            where = "and tells Ollama so" if self._route.is_ollama else "where it needs a size"
            warnings.warn(
                f"The context size of {self.name} is unknown, so Flock assumes {_UNLISTED_CONTEXT:,} tokens {where}. "
                "Set it with Model(..., context_tokens=...).",
                stacklevel=1,
            )

    @functools.cached_property
    def _known_context(self) -> int | None:
        if self._context_tokens:
            return self._context_tokens
        if self._plugin:
            return self._plugin.context_tokens()
        if self._route.is_embedded:
            from flock.models.embedded.loading import own_context

            return own_context(self.name) or _UNLISTED_CONTEXT
        shown = self._route.is_ollama and self._route.ollama_size()
        return shown or int(table_entry(self._route.name).get("max_input_tokens") or 0) or None

    @functools.cached_property
    def _price(self) -> Price | None:
        return self._given_price or listed_price(self._route.name)


def _combined(errors: Sequence[tuple[str, ModelError]]) -> ModelError:
    """One error for a model and its fallbacks. If a shorter prompt would suit any of them, it says so."""
    message = "; then ".join(f"{whose}{error}" for whose, error in errors)
    status = errors[0][1].status
    for _, error in errors:
        if sizes := _overflow_of(error):
            overflow = ContextOverflowError(message, status=status)
            overflow.limit, overflow.sent = sizes
            return overflow
    return ModelError(message, status=status, affects_all=all(error.affects_all for _, error in errors))


def _usage_of(errors: Sequence[tuple[str, ModelError]]) -> Usage | None:
    """What a model and its fallbacks have charged for failing, as one call."""
    charged = [error.usage for _, error in errors if error.usage]
    return replace(sum(charged, Usage()), calls=1) if charged else None


def _overflow_of(error: ModelError) -> tuple[int | None, int | None] | None:
    """The limit and the prompt's size, if the prompt was too long. A fallback raises the public error for that."""
    if isinstance(error, ContextOverflowError):
        return error.limit, error.sent
    return error.overflow if isinstance(error, Failure) else None


class AnnouncedModel(Model):
    """The default model. It says so when it is first called, so that a flock of plain functions stays silent."""

    _announced = False

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        if not self._announced:
            self._announced = True
            print(f"Using the embedded model {self.name}; set FLOCK_MODEL to choose another.", file=sys.stderr)
        return await super().complete(request, on_text)


def has_batch_api(model: ChatModel) -> bool:
    if isinstance(model, CompositeModel):
        return all(map(has_batch_api, model.models))
    return bool(getattr(model, "has_batch_api", bool)())


def batch_apis(model: ChatModel) -> Iterator[BatchApi]:
    """The batch APIs of a model, its stages and its fallbacks. They reach batches that no run waits for any more."""
    if isinstance(model, CompositeModel):
        for inner in model.models:
            yield from batch_apis(inner)
    elif isinstance(model, Model):
        if model._route.has_batch_api():
            with suppress(Failure):  # It has no key, which its first request will say.
                yield model._route.batch_api(model._settings)
        for fallback in model._fallbacks:
            yield from batch_apis(fallback)
