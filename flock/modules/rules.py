"""A rule that some values must keep: a function, a Pydantic class, or a sentence that a model judges."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from flock.common.threads import invoke
from flock.common.values import as_text
from flock.errors import WiringError, explain
from flock.extend import MAX_RETRIES, Declaration, FlockContext, Signature, answer_format, user_content
from flock.messages import Message, ModelChoice

Rule = Callable[..., Any] | type[BaseModel] | str
_VERDICT = "passed: bool | whether the result keeps the rule, reason: str | one short sentence"


def listed(rules: Rule | Iterable[Rule]) -> list[Rule]:
    given = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str | type) else [rules]
    for rule in given:
        if not (isinstance(rule, str) or callable(rule)):
            raise WiringError(f"A rule is a function, a Pydantic class or a sentence, not {rule!r}.")
    return given


async def broken(rule: Callable[..., Any], values: Any, inputs: Mapping[str, Any], context: FlockContext) -> str | None:
    """Why the values break a rule that is not a sentence, or None if they keep it."""
    if isinstance(rule, type) and issubclass(rule, BaseModel):
        try:
            rule.model_validate(values, from_attributes=True)
        except ValidationError as error:
            return explain(error)
        return None
    try:
        verdict = await invoke(rule, *(values, inputs, context)[: _arity(rule)])
    except AssertionError as error:
        verdict = str(error) or False
    passed, message = verdict if isinstance(verdict, tuple) else (verdict, None)
    if isinstance(verdict, str):
        return verdict or None
    if passed or verdict is None:
        return None
    return message or inspect.getdoc(rule) or f"The result fails the rule {getattr(rule, '__name__', '')}."


async def objection(
    rule: str, values: Any, inputs: Mapping[str, Any], context: FlockContext, model: ModelChoice
) -> str | None:
    """The sentence with a model's reason why the values break it, or None if they keep it."""
    verdict = Signature.of(_VERDICT)
    messages: list[Message] = [
        {"role": "system", "content": f"Judge whether a result keeps this rule: {rule}\n\n{answer_format(verdict)}"},
        {
            "role": "user",
            "content": user_content({"The inputs": inputs or None, "The result to judge": as_text(values)}),
        },
    ]
    judged = (await context.complete(messages, verdict, model=model, reusable=True, template=rule)).parsed
    return None if judged["passed"] else f"{rule} ({judged['reason']})"


def declare_rules(rules: Iterable[Rule], model: ModelChoice) -> Declaration:
    declared = Declaration()
    for rule in rules:
        if isinstance(rule, str):
            declared += Declaration(1 + MAX_RETRIES, [model])
        elif not isinstance(rule, type) and _arity(rule) > 2:
            declared += Declaration.of_code(rule)
    return declared


def _arity(rule: Callable[..., Any]) -> int:
    parameters = inspect.signature(rule).parameters.values()
    return max(1, sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters))
