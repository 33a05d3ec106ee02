"""Checks an agent's result against rules, and leaves feedback for a retry."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel, ValidationError

from flock.engine.declare.code import Code
from flock.engine.run.identity import model_identity
from flock.errors import WiringError
from flock.extend import (
    FEEDBACK_KEY,
    MAX_RETRIES,
    AnyAgent,
    Declaration,
    FlockContext,
    FlockModule,
    Signature,
    answer_format,
    as_text,
    explain,
    invoke,
    user_content,
)
from flock.messages import Message, ModelChoice

Rule = Callable[..., Any] | type[BaseModel] | str
_VERDICT = "passed: bool | whether the result keeps the rule, reason: str | one short sentence"


class AssertionCheckerModule(FlockModule):
    """Writes what failed to `flock.assertion_feedback`, and clears it when every rule passes.

    A rule is a Pydantic class that the result must fit, a sentence that a model judges, or a function
    of `(result)`, `(result, inputs)` or `(result, inputs, context)`. A function passes by returning
    True or None. It fails by returning False, a message or `(False, message)`, or by a failed `assert`.
    """

    def __init__(
        self, rules: Iterable[Rule], *, model: ModelChoice = None, feedback_context_key: str = FEEDBACK_KEY
    ) -> None:
        self.rules = [rules] if isinstance(rules, str) else list(rules)
        self.model = model
        self.feedback_context_key = feedback_context_key
        for rule in self.rules:
            if not (isinstance(rule, str) or callable(rule)):
                raise WiringError(f"A rule is a function, a Pydantic class or a sentence, not {rule!r}.")

    async def on_post_evaluate(
        self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext, result: dict[str, Any]
    ) -> None:
        failures = [failure for rule in self.rules if (failure := await self._apply(rule, inputs, result, context))]
        if failures:
            context.set_variable(self.feedback_context_key, "\n".join(failures))
        else:
            context.state.discard(self.feedback_context_key)

    async def _apply(
        self, rule: Rule, inputs: dict[str, Any], result: dict[str, Any], context: FlockContext
    ) -> str | None:
        if isinstance(rule, str):
            return await self._judge(rule, inputs, result, context)
        if isinstance(rule, type) and issubclass(rule, BaseModel):
            try:
                rule.model_validate(result, from_attributes=True)
            except ValidationError as error:
                return explain(error)
            return None
        try:
            verdict = await invoke(rule, *(result, inputs, context)[: _arity(rule)])
        except AssertionError as error:
            verdict = str(error) or False
        passed, message = verdict if isinstance(verdict, tuple) else (verdict, None)
        if isinstance(verdict, str):
            return verdict or None
        if passed or verdict is None:
            return None
        return message or inspect.getdoc(rule) or f"The result fails the rule {getattr(rule, '__name__', '')}."

    async def _judge(
        self, rule: str, inputs: dict[str, Any], result: dict[str, Any], context: FlockContext
    ) -> str | None:
        verdict = Signature.of(_VERDICT)
        about_retry = (self.feedback_context_key, f"{context.agent.name}_result")
        task = {name: value for name, value in inputs.items() if name not in about_retry}
        shown = {"The inputs": task or None, "The result to judge": as_text(result)}
        messages: list[Message] = [
            {
                "role": "system",
                "content": f"Judge whether a result keeps this rule: {rule}\n\n{answer_format(verdict)}",
            },
            {"role": "user", "content": user_content(shown)},
        ]
        model = context.model(self.model)

        async def ask() -> Any:
            return (await context.complete(messages, verdict, model=model)).parsed

        judged = await context.cached({"inputs": shown, "instructions": rule, **model_identity(model, None)}, ask)
        return None if judged["passed"] else f"{rule} ({judged['reason']})"

    def declare(self) -> Declaration:
        sentences = sum(isinstance(rule, str) for rule in self.rules)
        declared = Declaration(
            sentences * (1 + MAX_RETRIES), [self.model] if sentences else [], may_write={self.feedback_context_key}
        )
        with_context = [rule for rule in self.rules if inspect.isroutine(rule) and _arity(rule) > 2]
        return declared + Declaration.of_code(Code(*with_context)) if with_context else declared


def _arity(rule: Callable[..., Any]) -> int:
    parameters = inspect.signature(rule).parameters.values()
    return max(1, sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters))
