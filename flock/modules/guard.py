"""Rules on what a run is given and on what it gives, whichever agents it goes through."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from flock.errors import AgentError, FlockError, GuardError, WiringError, described
from flock.extend import Declaration, Edits, FlockContext, takes_class_settings
from flock.messages import ModelChoice, text_of
from flock.modules.rules import Rule, broken, declare_rules, listed, objection


class Guard:
    """Refuses a run whose input, or whose final outputs, break a rule. Give it to `Flock(guards=[...])`.

    Rules are those of `AssertionCheckerModule`, and get the input or the outputs as a dict. `model` judges the ones
    that are sentences. A refusal raises `GuardError`, and what was refused never becomes a chat's history.

    An output rule holds the answer back until it is whole. With `stream`, it is released a sentence at a time, once
    all of it so far has passed. `reply` is what a chat client is told in place of a refusal.

    Example:
        >>> no_cards = Guard(input=lambda values: "Send no card numbers." if "4111" in values["message"] else None)
        >>> desk = FlockAgent("desk", input="message", output="reply")
        >>> try:
        ...     Flock(model=ScriptedModel(), guards=[no_cards]).run(desk, {"message": "4111 1111"})
        ... except GuardError as error:
        ...     print(error.reason)
        Send no card numbers.
    """

    stream = False
    reply: str | None = None

    @takes_class_settings
    def __init__(
        self,
        *,
        input: Rule | Iterable[Rule] = (),
        output: Rule | Iterable[Rule] = (),
        model: ModelChoice = None,
        stream: bool = False,
        reply: str | None = None,
    ) -> None:
        self.input = listed(input)
        self.output = listed(output)
        self.model = model
        self.stream = stream
        self.reply = reply
        if stream and any(isinstance(rule, str) for rule in self.output):
            raise WiringError("A model would judge every sentence anew. With stream=True, output rules are code.")
        if not (self.input or self.output):
            raise WiringError("A guard needs a rule: Guard(input=...), Guard(output=...), or both.")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, listed(value) if name in ("input", "output") else value)
        if name in ("input", "output", "model", "stream"):
            Edits.count += 1

    @property
    def checks_output(self) -> bool:
        """Whether streams must hold the models' text back."""
        return bool(self.output) or type(self).check_output is not Guard.check_output

    async def check_input(self, context: FlockContext) -> None:
        """Each user message that the caller gave is checked too, in the place of the input's text."""
        given = dict(context.run_input)
        texts = [name for name, value in given.items() if isinstance(value, str)]
        await self._check("input", self.input, given, context)
        said = [text_of(message) for message in context.given_messages if message["role"] == "user"]
        for rule in self.input if said else ():
            for text in ["\n\n".join(said)] if isinstance(rule, str) else said:
                await self._check("input", [rule], given | dict.fromkeys(texts or ["message"], text), context)

    async def check_output(self, outputs: dict[str, Any], context: FlockContext) -> None:
        """A run that ends with no outputs has nothing to refuse."""
        if outputs:
            await self._check("output", self.output, dict(outputs), context)

    def declare(self) -> Declaration:
        """A sentence on the input is judged once more on the caller's messages, all together."""
        declared = declare_rules([*self.input, *self.input, *self.output], self.model)
        has_own_checks = (type(self).check_input, type(self).check_output) != (Guard.check_input, Guard.check_output)
        return declared + Declaration.of_code(self.check_input, self.check_output) if has_own_checks else declared

    async def _check(self, stage: str, rules: list[Rule], values: dict[str, Any], context: FlockContext) -> None:
        inputs: Mapping[str, Any] = context.run_input
        for rule in rules:
            try:
                if isinstance(rule, str):
                    reason = await objection(rule, values, inputs if stage == "output" else {}, context, self.model)
                    shown = rule
                else:
                    reason = await broken(rule, values, inputs, context)
                    shown = f"It does not fit {rule.__name__}." if isinstance(rule, type) else reason or ""
            except FlockError:
                raise
            except Exception as error:
                raise AgentError(f"A guard's {stage} rule raised {described(error)}") from error
            if reason is not None:
                refusal = GuardError(f"A guard refused the {stage}: {reason}", reason=reason, stage=stage)
                refusal.reply = self.reply
                if stage == "output":  # A judge, a class or a function may quote what it has refused.
                    for text in map(str, values.values()):
                        if len(text) > 3:
                            shown = shown.replace(text, "…")
                    refusal.safe_message = f"A guard refused the output: {shown}"
                raise refusal
