"""Checks an agent's result against rules, and leaves feedback for a retry."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flock.common.values import without
from flock.extend import AnyAgent, Declaration, FlockContext, FlockModule, takes_class_settings
from flock.handoff import FEEDBACK_KEY
from flock.messages import ModelChoice
from flock.modules.rules import Rule, broken, declare_rules, listed, objection


class AssertionCheckerModule(FlockModule):
    """Checks each result against rules. What failed goes to `flock.assertion_feedback`, for a retry.

    A rule is a Pydantic class that the result must fit, a sentence that a model judges, or a function
    of `(result)`, `(result, inputs)` or `(result, inputs, context)`. A function passes by returning
    True or None. It fails by returning False, a message or `(False, message)`, or by a failed `assert`.
    """

    @takes_class_settings
    def __init__(
        self, rules: Iterable[Rule], *, model: ModelChoice = None, feedback_context_key: str = FEEDBACK_KEY
    ) -> None:
        self.rules = listed(rules)
        self.model = model
        self.feedback_context_key = feedback_context_key

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, listed(value) if name == "rules" else value)

    async def on_post_evaluate(
        self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext, result: dict[str, Any]
    ) -> None:
        failures = [failure for rule in self.rules if (failure := await self._apply(rule, inputs, result, context))]
        if failures:
            context.set_variable(self.feedback_context_key, "\n".join(failures))
            context.reject("\n".join(failures))
        else:
            context.state.discard(self.feedback_context_key)

    async def _apply(
        self, rule: Rule, inputs: dict[str, Any], result: dict[str, Any], context: FlockContext
    ) -> str | None:
        if not isinstance(rule, str):
            return await broken(rule, result, inputs, context)
        task = without(inputs, self.feedback_context_key, f"{context.agent.name}_result")
        return await objection(rule, result, task, context, self.model)

    def declare(self) -> Declaration:
        return declare_rules(self.rules, self.model) + Declaration(may_write={self.feedback_context_key})
