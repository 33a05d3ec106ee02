"""What does a model-backed agent's work."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from flock.engine.declare.code import digest_of
from flock.engine.declare.definition import Declaration, Definition
from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import Tool
from flock.engine.llm.completion import MAX_RETRIES, complete, parse_reply
from flock.engine.llm.history import TOOL_MESSAGES, latest_that_fit, turns_seen_by
from flock.engine.llm.prompts import answer_format, as_text, fill, user_content
from flock.engine.llm.tool_calls import MAX_CALLS_PER_TURN, answer_calls
from flock.engine.run.context import FlockContext
from flock.handoff import HandOffRequest, name_of
from flock.messages import Message

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent


class Evaluator:
    """Subclass it and write `evaluate`, as `def` or `async def`."""

    reusable = False
    """True if it only asks the model, so that the step cache may reuse its results."""

    def evaluate(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> Any:
        """Return the agent's outputs. Reach the model through `context.complete`."""
        raise NotImplementedError(f"{type(self).__name__} has no `evaluate` method.")

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        """What the check may assume about one evaluation."""
        return Declaration(max_calls=None, models=[agent.model], writes_anything=True)

    def identity(self) -> Any:
        """The plain values that decide its results, for the step cache."""
        return digest_of(self.evaluate)


class DeclarativeEvaluator(Evaluator):
    """One schema-constrained call, after a loop of tool calls if the agent has tools."""

    reusable = True

    def __init__(
        self,
        *,
        max_retries: int = MAX_RETRIES,
        examples: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]] = (),
        **settings: Any,
    ) -> None:
        self.max_retries = max_retries
        """How often an invalid reply is asked for again."""
        self.examples = tuple(examples)
        """Pairs of inputs and outputs, shown to the model as earlier turns."""
        self.settings = {name: value for name, value in settings.items() if value is not None}
        """Parameters such as `temperature`, for this agent's calls."""

    async def evaluate(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> Any:
        outputs, active = agent.output_signature, context._active
        if not (outputs or agent.tools or agent.handoffs):
            return {}
        messages = self.messages(agent, inputs)
        if (turns := turns_seen_by(active)) is not None:
            room = active.scope.definition.model_for(agent.model).context_tokens()
            this_turn = [messages.pop(), *active.variables.get(TOOL_MESSAGES, ())]
            messages += [*latest_that_fit(turns, messages + this_turn, room), *this_turn]
        if agent.tools or agent.handoffs:
            answer = await self._use_tools(agent, messages, context)
            if answer is not None:
                return answer
        if not outputs:
            return {}
        return (await complete(active, messages, outputs, (), None, self.settings, self.max_retries)).parsed

    def messages(self, agent: AnyAgent, inputs: dict[str, Any]) -> list[Message]:
        instructions = [fill(agent.description, inputs)] if agent.description else []
        if agent.tools:
            instructions.append("Call the tools that you need first.")
        if agent.output_signature:
            instructions.append(answer_format(agent.output_signature, bool(agent.tools or agent.handoffs)))
        messages: list[Message] = [{"role": "system", "content": "\n\n".join(instructions)}] if instructions else []
        for given, answer in self.examples:
            messages.append({"role": "user", "content": user_content(given, agent.input_signature)})
            messages.append({"role": "assistant", "content": as_text(answer)})
        messages.append({"role": "user", "content": user_content(inputs, agent.input_signature)})
        return messages

    async def _use_tools(self, agent: AnyAgent, messages: list[Message], context: FlockContext) -> Any:
        """The answer or the transfer that the loop ends in; None if a constrained call must follow.

        These turns carry no schema, since some servers then never call a tool.
        """
        active = context._active
        transfers = [_Transfer(active.scope.definition.agent(name_of(to), agent.name)) for to in agent.handoffs]
        tools = {tool.name: tool for tool in (*agent.tools, *transfers)}
        offered = [tool.schema for tool in tools.values()]
        for _ in range(agent.max_turns):
            reply = await complete(active, messages, None, offered, None, self.settings, self.max_retries)
            if not reply.tool_calls:
                with suppress(ValueError):
                    return parse_reply(reply.text, agent.output_signature)
                messages.append({"role": "assistant", "content": reply.text, **reply.extra})
                messages.append({"role": "user", "content": "Now give that answer as the JSON object."})
                return None
            messages += (exchange := await answer_calls(active, reply, tools))
            for message in exchange if turns_seen_by(active) is not None else ():
                context.append_variable(TOOL_MESSAGES, message)
            for call in reply.tool_calls:
                if isinstance(transfer := tools.get(call.name), _Transfer):
                    return HandOffRequest(transfer.target)
        messages.append({"role": "user", "content": "No more tools can be called. Answer with what you have."})
        return None

    def identity(self) -> Any:
        return [digest_of(self.evaluate, self.messages), self.settings, as_text(self.examples)]

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        turns = agent.max_turns if agent.tools or agent.handoffs else 0
        asked = turns + bool(agent.output_signature)
        declared = Declaration(asked * (1 + self.max_retries), [agent.model] if asked else [])
        for tool in agent.tools:
            declared += tool.declare(definition).times(turns * MAX_CALLS_PER_TURN)
        return declared


def purpose_of(agent: AnyAgent) -> str:
    """What others are told that it is for: its author's description, even under optimised instructions."""
    return str(vars(agent).get("_purpose", agent.description))


class _Transfer(Tool):
    def __init__(self, target: AnyAgent) -> None:
        name = "".join(c if c.isascii() and c.isalnum() else "_" for c in f"transfer_to_{target.name}")[:64]
        about = f"Pass the request on to {target.name}. {purpose_of(target)}".strip()
        super().__init__(name, about, Signature(), idempotent=True)
        self.target = target.name

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> str:
        return f"Passed on to {self.target}."
