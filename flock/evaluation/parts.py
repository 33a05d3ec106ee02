"""The parts of a flock that have a prompt: how to change it, and what each did in a run."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from pydantic_core import to_json

from flock.agents import handoff
from flock.agents.handoff import FINISH, INSTRUCTIONS, HandoffAgent, facts_after, values_shown
from flock.common.values import only
from flock.core import Flock
from flock.errors import WiringError, explain, nearest
from flock.extend import AnyAgent, DeclarativeEvaluator, RouterChain, purpose_of
from flock.handoff import name_of
from flock.results import Step
from flock.routers.agent import AgentRouter
from flock.routers.base import ConfiguredRouter, links
from flock.routers.llm import LLMRouter

Pair = handoff.Example


class Example(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    inputs: dict[str, JsonValue]
    outputs: dict[str, JsonValue]


class Prompt(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    instructions: str | None = None
    """None keeps the author's."""
    examples: list[Example] = Field(default_factory=list)
    """These follow the author's."""

    def after(self, own: Sequence[Pair]) -> list[Pair]:
        found = [(example.inputs, example.outputs) for example in self.examples]
        return [*own, *(pair for pair in found if pair not in own)]


@dataclass(frozen=True, eq=False)
class Tunable:
    """A model-backed agent."""

    agent: AnyAgent
    owner: str
    """The agent of the flock whose step it runs in."""
    kind: ClassVar = "agents"

    @property
    def instructions(self) -> str:
        return self.agent.description

    @property
    def task(self) -> str:
        return f"The outputs of the agent {self.agent.name!r}: {self.agent.output_signature}"

    def install(self, prompt: Prompt, copied: AnyAgent) -> None:
        evaluator: Any = copy.copy(copied.evaluator)
        evaluator.examples = tuple(prompt.after(evaluator.examples))
        vars(copied).update(
            evaluator=evaluator, _purpose=purpose_of(copied), description=prompt.instructions or copied.description
        )

    def check(self, prompt: Prompt, flock: Flock) -> None:
        for number, example in enumerate(prompt.examples, 1):
            if fault := self.fault_of(example, flock):
                raise WiringError(f"The prompts do not fit: example {number} of {self.agent.name!r}: {fault}")

    def fault_of(self, example: Example, flock: Flock) -> str | None:
        inputs = self.agent.input_signature
        outputs = self.agent.output_signature
        for given, declared in ((example.inputs, inputs.fields), (example.outputs, outputs.fields)):
            for name in given.keys() - declared.keys():
                return f"the agent has no {name!r}. {nearest(name, declared)}"
        try:
            outputs.validate_json(to_json(example.outputs).decode())
        except ValidationError as error:
            return explain(error)
        return None

    def work_in(self, steps: Sequence[Step]) -> list[Pair]:
        """Only its last answer, since the earlier ones may be those that were sent back."""
        own = [step for step, _ in _walk(steps) if step.agent == self.agent.name and step.outputs and not step.error]
        inputs = self.agent.input_signature.fields
        outputs = self.agent.output_signature.fields
        return [(only(step.inputs, inputs), only(step.outputs, outputs)) for step in own[-1:]]


class RouterPart(Tunable):
    """The `LLMRouter` of `agent`, or the agent that decides for its `AgentRouter`."""

    kind: ClassVar = "routers"

    @property
    def router(self) -> LLMRouter | AgentRouter:
        return _choosers(self.agent)[0]

    @property
    def instructions(self) -> str:
        router = self.router
        if isinstance(router, LLMRouter):
            return router.config.prompt or INSTRUCTIONS
        return _decider(router).description

    @property
    def task(self) -> str:
        return f"The choice of the agent that follows {self.agent.name!r}, from a list of names with descriptions"

    def install(self, prompt: Prompt, copied: AnyAgent) -> None:
        router = self.router
        changes: dict[str, Any]
        if isinstance(router, LLMRouter):
            instructions = prompt.instructions or router.config.prompt
            changes = {"prompt": instructions, "examples": prompt.after(router.config.examples)}
        else:
            decider = copy.copy(_decider(router))
            super().install(prompt, decider)
            changes = {"agent": decider}
        _reconfigure(copied, router, **changes)

    def fault_of(self, example: Example, flock: Flock) -> str | None:
        config = self.router.config
        name = str(example.outputs.get("next_agent"))
        names = [*map(name_of, config.candidates or flock.agents), *[FINISH] * config.allow_finish]
        return None if name in names else f"next_agent cannot be {name!r}. {nearest(name, names)}"

    def work_in(self, steps: Sequence[Step]) -> list[Pair]:
        work: list[Pair] = []
        for step, earlier in _walk(steps):
            if step.agent == self.agent.name and self._was_asked(step):
                chosen = step.hand_off
                name = chosen.next_agent if chosen.decided_by else FINISH if chosen.outcome == "finish" else None
                decision = {"next_agent": name, "confidence": chosen.confidence, "reasoning": chosen.reasoning}
                work.append((values_shown(facts_after(self.agent, step.inputs, step.outputs, earlier())), decision))
        return work

    def _was_asked(self, step: Step) -> bool:
        router = self.router
        if isinstance(router, LLMRouter):
            return any(entry.part == "routing" for entry in step.cache)
        return any(child.agent == _decider(router).name for child in step.children)


def parts_of(flock: Flock) -> list[Tunable]:
    """A `HandoffAgent` counts as its router. Any other agent that decides for one counts as an agent."""
    parts: list[Tunable] = []
    definition = flock.run_service.definition()
    waiting = [(agent, name) for name, agent in definition.agents.items() if name not in definition.called_only]
    seen = set[str]()
    for agent, owner in waiting:
        if agent.name in seen or isinstance(agent, HandoffAgent):
            continue
        seen.add(agent.name)
        answers = agent.output_signature or agent.handoffs
        if _reaches_its_evaluator(agent) and isinstance(agent.evaluator, DeclarativeEvaluator) and answers:
            parts.append(Tunable(agent, owner))
        if _choosers(agent):
            parts.append(RouterPart(agent, owner))
        waiting += [(definition.current(held), owner) for held in (*agent.held(), *agent.successors())]
    return parts


def _reaches_its_evaluator(agent: AnyAgent) -> bool:
    """Whether each `evaluate` that its classes have calls the one above, as `super().evaluate` does."""
    methods = (
        inspect.unwrap(vars(kind)["evaluate"].__get__(None, kind))
        for kind in type(agent).__mro__
        if "evaluate" in vars(kind)
    )
    return all("evaluate" in method.__code__.co_names for method in methods)


def _choosers(agent: AnyAgent) -> list[LLMRouter | AgentRouter]:
    return [
        router
        for router in links(agent.handoff_router)
        if isinstance(router, LLMRouter)
        or (isinstance(router, AgentRouter) and isinstance(router.config.agent, HandoffAgent))
    ]


def _decider(router: AgentRouter) -> AnyAgent:
    assert not isinstance(router.config.agent, str)
    return router.config.agent


def _walk(steps: Sequence[Step]) -> Iterator[tuple[Step, Any]]:
    """Each step after those that it called, with a function that gives the steps before it in its list."""
    for index, step in enumerate(steps):
        yield from _walk(step.children)
        yield step, lambda index=index: steps[:index]


def _reconfigure(copied: AnyAgent, router: ConfiguredRouter[Any], **changes: Any) -> None:
    """Give a copied agent a changed copy of one of its routers."""

    def replaced(link: Any) -> Any:
        if isinstance(link, RouterChain):
            return RouterChain(replaced(link.first), replaced(link.second))
        return changed if link is router else link

    changed = copy.copy(router)
    vars(changed)["config"] = router.config.model_copy(update=changes)
    vars(copied)["handoff_router"] = replaced(copied.handoff_router)
