"""From a flock to plain data. Whatever can be written down is; the rest is named, or else refused."""

from __future__ import annotations

import dataclasses
import inspect
import math
import os
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import timedelta
from typing import Any

from flock.common.files import errors_at
from flock.common.redaction import public_url
from flock.common.values import without, without_empty, without_none
from flock.core import Flock
from flock.definitions.kinds import AGENT_SETTINGS, AGENTS, FORMAT, KEYWORDS, ROUTERS, SHAPES
from flock.definitions.parts import PartNames
from flock.definitions.records import describe_record, own_members
from flock.definitions.secrets import secret_names
from flock.errors import WiringError, shorten
from flock.extend import (
    MAX_RETRIES,
    AgentTool,
    AnyAgent,
    DeclarativeEvaluator,
    FlockAgent,
    FlockRouter,
    FunctionTool,
    RouterChain,
    Tool,
)
from flock.handoff import FEEDBACK_KEY, HandOffRequest, name_of
from flock.journal import is_url
from flock.limits import Limits
from flock.models import Cascade, Learned, Model
from flock.modules import AssertionCheckerModule, Guard, SummaryModule
from flock.routers.switch import spelled

Entry = dict[str, Any]
_WORKED_OUT = {"input_signature", "output_signature", "starting_inputs", "required_inputs", "takes_model"}
_ROUTER_WORDS = {kind: word for word, kind in ROUTERS.items()}


class Describer:
    def __init__(self, flock: Flock, names: PartNames) -> None:
        self._flock = flock
        self._definition = flock.run_service.definition()
        self._names = names
        self._entries: dict[int, Entry] = {}
        """By an object's id. An entry that is used twice becomes an anchor and an alias."""
        self._under_way: set[AnyAgent] = set()

    def flock(self) -> Entry:
        flock = self._flock
        settings = {
            "name": flock.name,
            "model": flock.model,
            "limits": _changed(flock.limits, Limits()) or None,
            "check": None if flock.checks_first else False,
            "cache": flock.cache or None,
            "journal": flock.journal or None,
            "after_untrusted": "deny" if flock.after_untrusted == "deny" else None,
            "shares_with": list(flock.shares_with) or None,
            "temporal": flock.temporal,
            "deps": flock.deps,
        }
        for key in ("callables", "description", "deps_for", "modules", "guards"):
            settings[key] = getattr(flock, key) or None
        writers = {"journal": _location, "temporal": self.function, "deps": self._part, "callables": self._callables}
        entry: Entry = {"format": FORMAT}
        with _within(f"Flock {flock.name!r} cannot be saved"):
            for key, value in without_none(settings).items():
                with _within(key):
                    entry[key] = writers[key](value) if key in writers else self._value(key, value)
            return entry | {"agents": self.agents(without(flock.agents, *self._definition.called_only).values())}

    # The shapes.

    def agent(self, agent: str | AnyAgent) -> Any:
        if isinstance(agent, str):
            return agent
        if (agent := self._definition.current(agent)) in self._under_way:
            return agent.name
        if id(agent) not in self._entries:
            self._under_way.add(agent)
            with _within(f"agent {agent.name!r}"):
                word = _word_for(agent)
                self._entries[id(agent)] = self._written_agent(agent, word) if word else self._python_agent(agent)
            self._under_way.remove(agent)
        return self._entries[id(agent)]

    def agents(self, agents: Iterable[str | AnyAgent]) -> list[Any]:
        return [self.agent(agent) for agent in agents]

    def target(self, target: str | AnyAgent | FlockRouter) -> Any:
        """An agent's name, or the whole agent if the file does not list it, as when only a branch hands off to it."""
        if isinstance(target, FlockRouter):
            return {"router": self.router(target)}
        return self.agent(target) if name_of(target) in self._definition.called_only else name_of(target)

    def merge(self, merge: Any) -> Entry:
        if isinstance(merge, Mapping):
            return {name: self._part(one) for name, one in merge.items()}
        return self._part(merge)

    def choose(self, choose: Any) -> Any:
        return self.agent(choose) if isinstance(choose, str | FlockAgent) else self._part(choose)

    def targets(self, agents: Iterable[str | AnyAgent]) -> list[Any]:
        return [self.target(agent) for agent in agents]

    def signature(self, declared: Any) -> Any:
        if isinstance(declared, str):
            return declared
        return (isinstance(declared, type) and describe_record(declared)) or self._part(declared)

    def model(self, model: Any) -> Any:
        if isinstance(model, str):
            return model
        if type(model) not in (Model, Cascade):
            return self._part(model)
        if id(model) not in self._entries:
            self._entries[id(model)] = self._or_named(
                model, self._written_model if type(model) is Model else self._cascade
            )
        return self._entries[id(model)]

    def function(self, function: Any) -> Any:
        return function if isinstance(function, str) else self._part(function)

    def embedder(self, embedder: Any) -> Any:
        return embedder is not False and self.function(embedder)

    def hand_off(self, hand_off: Any) -> Any:
        if isinstance(hand_off, FlockRouter):
            return self.target(hand_off)
        if isinstance(hand_off, FlockAgent):
            target = self.target(hand_off)
            return target if isinstance(target, str) else {"agent": target}
        if isinstance(hand_off, HandOffRequest):
            first = {"next_agent": hand_off.next_agent} if hand_off.next_agent else {}
            return _plain(first | _changed(hand_off, HandOffRequest(hand_off.next_agent)))
        return self.function(hand_off)

    def router(self, router: FlockRouter) -> Any:
        if type(router) is RouterChain:
            halves = self.router(router.first), self.router(router.second)
            return [link for half in halves for link in (half if isinstance(half, list) else [half])]
        entry = self._if_built_in(router, _ROUTER_WORDS, self._written_router)
        return entry["hand_off"] if len(entry) == 2 and isinstance(entry.get("hand_off"), str) else entry

    def evaluator(self, evaluator: Any, kind: type = DeclarativeEvaluator) -> Entry:
        return self._if_built_in(evaluator, [kind], _written_evaluator)

    def tools(self, tools: Iterable[Tool]) -> list[Any]:
        return [self._tool(tool) for tool in tools]

    def modules(self, modules: Iterable[Any]) -> list[Entry]:
        kinds = AssertionCheckerModule, SummaryModule, Guard
        return [self._if_built_in(module, kinds, self._written_module) for module in modules]

    guards = modules

    def rules(self, rules: Iterable[Any]) -> list[Any]:
        return [self.function(rule) for rule in rules]

    def cases(self, cases: Mapping[Any, Any]) -> Entry:
        return {spelled(case): target and self.target(target) for case, target in cases.items()}

    # What they are made of.

    def _written_agent(self, agent: AnyAgent, word: str) -> Entry:
        kind = AGENTS[word]
        defaults = {key: given.default for key, given in inspect.signature(kind.__init__).parameters.items()}
        defaults |= {key: getattr(kind, key) for key in AGENT_SETTINGS["model"]} | dict.fromkeys(["name", "router"])
        defaults |= {key: getattr(FlockAgent, key) for key in KEYWORDS}
        entry: Entry = {"name": agent.name} | ({} if word == "model" else {"type": word})
        for key in (*AGENT_SETTINGS[word], *KEYWORDS):
            if (value := getattr(agent, key)) != defaults[key]:
                with _within(key):
                    own_kind = key == "evaluator"
                    entry[key] = self.evaluator(value, type(kind.evaluator)) if own_kind else self._value(key, value)
        if vars(agent).get("_purpose", agent.description) != agent.description:
            entry["purpose"] = vars(agent)["_purpose"]
        return entry

    def _python_agent(self, agent: AnyAgent) -> Entry:
        """Its router is written too, so that the file shows the routes. One that cannot be stays with the part."""
        entry = self._part(agent)
        if entry["part"] != agent.name:
            entry["name"] = agent.name
        if agent.router:
            with suppress(WiringError), self._all_or_nothing():
                entry["router"] = self.router(agent.router)
        return entry

    def _cascade(self, cascade: Cascade) -> Entry:
        stages = [
            {"type": "learned", **({"embedder": self.embedder(stage.given_embedder)} if stage.given_embedder else {})}
            if isinstance(stage, Learned)
            else self.model(stage)
            for stage in cascade.given_stages
        ]
        optional = {"same": cascade.same and self.function(cascade.same), "seed": cascade.seed}
        return {"stages": stages, "agreement": cascade.agreement, **without_empty(optional)}

    def _written_model(self, model: Model) -> Entry:
        given = model.arguments()
        base = given.get("api_base")
        if model.has_api_key or (base and public_url(base).lower() != base.lower()):
            raise WiringError(f"{model!r} has a key or a login, which is never saved. Leave that to the environment")
        fallbacks = [self.model(fallback) for fallback in given.pop("fallbacks", ())]
        _refuse_secrets(given.get("extra", {}))
        if "price" in given:
            given["price"] = list(given["price"])
        return {"name": model.name, **_plain(given), **without_empty({"fallbacks": fallbacks})}

    def _written_router(self, router: Any) -> Entry:
        entry: Entry = {"type": _ROUTER_WORDS[type(router)]}
        for key, field in type(router.config).model_fields.items():
            value = getattr(router.config, key)
            default = field.get_default(call_default_factory=True)
            with _within(key):
                if key == "examples" and isinstance(value, list):
                    entry |= {key: _pairs(value)} if value else {}
                elif value != default and not _is_untouched(value, default):
                    entry[key] = self._value(key, value)
        return entry

    def _tool(self, tool: Tool) -> Any:
        marks = without(tool.marks, "idempotent") if tool.read_only else tool.marks
        if type(tool) is AgentTool and tool.idempotent and marks.keys() <= {"idempotent", "read_only"}:
            if isinstance(inner := self.agent(tool.agent), dict):
                return {"agent": inner}
            raise WiringError(f"{inner!r} is a tool of itself, which cannot be written down.")
        if type(tool) is not FunctionTool:
            return self._names.name(tool)
        # The marks go into the file, so that they hold even if the bare function is supplied.
        whole = self._names.given(tool) or tool.description != FunctionTool(tool.function, tool.name).description
        entry = self._part(tool if whole else tool.function)
        if tool.name != entry["part"]:
            entry["name"] = tool.name
        entry |= {mark: self._part(given) if callable(given) else _plain(given) for mark, given in marks.items()}
        return entry if len(entry) > 1 else entry["part"]

    def _written_module(self, module: AssertionCheckerModule | SummaryModule | Guard) -> Entry:
        entry: Entry
        if isinstance(module, Guard):
            rules = {"input": self.rules(module.input), "output": self.rules(module.output)}
            entry = without_empty({**rules, "stream": module.stream, "reply": module.reply})
        elif isinstance(module, SummaryModule):
            entry = {"type": "summary", "max_words": module.max_words}
        else:
            entry = {"type": "assertions", "rules": self.rules(module.rules)}
        if module.model:
            entry["model"] = self.model(module.model)
        if isinstance(module, AssertionCheckerModule) and module.feedback_context_key != FEEDBACK_KEY:
            entry["feedback_context_key"] = module.feedback_context_key
        return entry

    def _callables(self, named: Mapping[str, Any]) -> Entry:
        return {name: {"part": self._names.name(function, name)} for name, function in named.items()}

    def _value(self, key: str, value: Any) -> Any:
        return getattr(self, SHAPES[key])(value) if key in SHAPES and value is not None else _plain(value)

    def _if_built_in(self, thing: Any, kinds: Container[type], write: Callable[[Any], Entry]) -> Entry:
        """A subclass is a part, and so is an instance on which a method has been replaced."""
        kind = type(thing)
        if kind not in kinds or any(inspect.isfunction(getattr(kind, name, None)) for name in vars(thing)):
            return self._part(thing)
        return self._or_named(thing, write)

    def _or_named(self, thing: Any, write: Callable[[Any], Entry]) -> Entry:
        """Write it down. If that cannot be done and the caller has named it, refer to it as a part."""
        try:
            with self._all_or_nothing():
                return write(thing)
        except WiringError as error:
            if not self._names.given(thing):
                advice = "" if "`parts`" in str(error) else f", or name this {type(thing).__name__} in `parts`."
                raise WiringError(f"{error}{advice}") from None
        return self._part(thing)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """An entry that fails half-way leaves no parts behind that the file would not need."""
        before = dict(self._names.used), dict(self._entries), set(self._under_way)
        try:
            yield
        except WiringError:
            self._names.used, self._entries, self._under_way = before
            raise

    def _part(self, part: Any) -> Entry:
        return {"part": self._names.name(part)}


def _word_for(agent: AnyAgent) -> str | None:
    """The built-in kind that it is, if its class and its attributes add nothing but settings."""
    base = next(kind for kind in type(agent).__mro__ if kind in AGENTS.values())
    word = next(word for word, kind in AGENTS.items() if kind is base)
    added = vars(agent).keys() - {"asks_people", "_purpose", "_item", "_chair", "_defined_at", "agents"}
    for kind in type(agent).__mro__:
        if kind not in base.__mro__:
            added |= own_members(kind)
    known = {*AGENT_SETTINGS[word], "handoff_router", "router", "input", "output", *KEYWORDS, *_WORKED_OUT}
    return word if added <= known else None


def _location(journal: Any) -> str:
    if is_url(journal) and public_url(journal) != journal:
        raise WiringError("Its URL has a login, which is never saved. Leave that to the environment")
    return str(os.fspath(journal))


def _is_untouched(value: Any, default: Any) -> bool:
    """Whether it is an unchanged default agent. Each `AgentRouter` makes its own, so those are never equal."""
    return isinstance(default, FlockAgent) and type(value) is type(default) and default.is_same_as(value)


def _written_evaluator(evaluator: DeclarativeEvaluator) -> Entry:
    _refuse_secrets(extra := dict(evaluator.settings))
    entry: Entry = {key: extra.pop(key) for key in ("temperature", "max_tokens") if key in extra}
    if evaluator.max_retries != MAX_RETRIES:
        entry["max_retries"] = evaluator.max_retries
    more = {"extra": extra, "examples": _pairs(evaluator.examples)}
    return _plain(entry | without_empty(more))  # type: ignore[no-any-return]


def _refuse_secrets(parameters: Mapping[str, Any]) -> None:
    for name in secret_names(parameters):
        raise WiringError(f"{name!r} may hold a secret, which is never saved. Leave it out")


def _changed(settings: Any, defaults: Any) -> Entry:
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    return {key: value for key, value in values.items() if value != getattr(defaults, key)}


def _pairs(examples: Iterable[Any]) -> list[Any]:
    return [_plain(list(pair)) for pair in examples]


def _plain(value: Any) -> Any:
    """A copy of data that YAML gives back as it was."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if type(value) is list:
        return [_plain(item) for item in value]
    if isinstance(value, Mapping) and all(type(key) is str for key in value):
        return {key: _plain(item) for key, item in value.items()}
    if value is None or type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    found = "a dict with keys that are not text" if isinstance(value, Mapping) else shorten(repr(value), 60)
    raise WiringError(f"{found} is not plain data. Use text, finite numbers, booleans, None, lists and dicts")


def _within(place: str) -> AbstractContextManager[None]:
    return errors_at(place, WiringError)
