"""What does a model-backed agent's work."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from flock import events
from flock.common.threads import invoke
from flock.common.values import as_dict, as_text, without_none
from flock.engine.declare.definition import Declaration, Definition
from flock.engine.declare.part import Part, takes_class_settings
from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import MAX_CALLS_PER_TURN, Tool, all_members
from flock.engine.llm.conversation import DECIDED, TOOL_MESSAGES, awaited_by, conversation_of, hears
from flock.engine.llm.model_call import MAX_RETRIES, ModelCall
from flock.engine.llm.prompts import answer_format, fill, user_content, with_background, with_instruction
from flock.engine.llm.transcript import ResultReader, Transcript
from flock.engine.run.active_step import INSTRUCTIONS
from flock.engine.run.context import FlockContext
from flock.engine.run.identity import REPLY, Call, key_of
from flock.engine.run.makers import part_name
from flock.errors import ContextOverflowError, WiringError
from flock.handoff import HandOffRequest, name_of
from flock.messages import CHANGING, Message, Reply, Request, Schema
from flock.results import MAX_TURNS
from flock.trust import MARKS, marks_in, news, with_marks

if TYPE_CHECKING:
    from flock.engine.declare.agent import AnyAgent
    from flock.engine.llm.course import Course

_MOST_SHRINKS = 5


class Evaluator(Part):
    """What does a model-backed agent's work. Subclass it and write `evaluate`, as `def` or `async def`."""

    work_methods = ("evaluate",)
    reusable = False
    """True lets the step cache answer its model calls, for an agent with no tools."""
    asks_in_order = False
    """True promises that it makes its model calls in the same order each time.

    A resume then finds their replies by that order, even if the prompts have been edited, and not by what was asked.
    """

    def evaluate(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> Any:
        """Return the agent's outputs. Reach the model through `context.complete`."""
        raise NotImplementedError(f"{type(self).__name__} has no `evaluate` method.")

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        """What the check may assume about one evaluation; by default, nothing."""
        return Declaration.of_code(self.evaluate) + Declaration(models=[agent.model])

    def user_message(self, inputs: Mapping[str, Any], declared: Signature | None = None) -> Message:
        """Inputs as the user's message, in a prompt and in a chat's history."""
        return {"role": "user", "content": user_content(inputs, declared)}

    def answer_message(self, outputs: Mapping[str, Any]) -> Message:
        """Outputs as the assistant's message, in an example and in a chat's history."""
        return {"role": "assistant", "content": as_text(outputs)}


class DeclarativeEvaluator(Evaluator):
    """The default evaluator: one schema-constrained call, after a loop of tool calls if the agent has tools."""

    reusable = True

    @takes_class_settings
    def __init__(
        self,
        *,
        max_retries: int = MAX_RETRIES,
        examples: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]] = (),
        temperature: float | None = None,
        max_tokens: int | None = None,
        **settings: Any,
    ) -> None:
        self.max_retries = max_retries
        """How often an invalid reply is asked for again."""
        self.examples = tuple(examples)
        """Pairs of inputs and outputs, shown to the model as earlier turns."""
        self.settings = without_none({"temperature": temperature, "max_tokens": max_tokens, **settings})
        """Parameters such as `temperature`, for this agent's calls."""

    def __setattr__(self, name: str, value: Any) -> None:
        if type(self) is DeclarativeEvaluator and name in ("temperature", "max_tokens"):
            raise WiringError(f"`{name}` cannot be assigned. Set it on the agent.")
        super().__setattr__(name, value)

    async def evaluate(self, agent: AnyAgent, inputs: dict[str, Any], context: FlockContext) -> Any:
        """Ask the model, and run the tools that it calls, until it answers."""
        if not (agent.output_signature.fields or agent.tools or agent.handoffs):
            return {}
        dialogue = _Dialogue(self, agent, inputs, context, await _remarks(agent, context) if agent.tools else ())
        if dialogue.awaited:
            await dialogue.use_tools(dialogue.awaited, is_awaited=True)
        answer = await dialogue.answer()
        while not isinstance(answer, HandOffRequest) and dialogue.listens and await dialogue.hears_more(answer):
            answer = await dialogue.answer()
        return answer

    def shape(self, agent: AnyAgent) -> Signature | None:
        """What the answer must fit. With None it is plain text, which fills the agent's output."""
        return agent.output_signature

    def messages(self, agent: AnyAgent, inputs: dict[str, Any]) -> list[Message]:
        """The prompt, ending in the user's message. A chat's earlier turns are put before that."""
        instructions = [fill(agent.description, inputs)] if agent.description else []
        if agent.tools:
            instructions.append("Call the tools that you need first.")
        if shape := self.shape(agent):
            instructions.append(answer_format(shape, bool(agent.tools or agent.handoffs)))
        messages: list[Message] = [{"role": "system", "content": "\n\n".join(instructions)}] if instructions else []
        for given, answer in self.examples:
            messages += [self.user_message(given, agent.input_signature), self.answer_message(answer)]
        return [*messages, self.user_message(inputs, agent.input_signature)]

    def declare(self, agent: AnyAgent, definition: Definition) -> Declaration:
        turns = agent.max_turns if agent.tools or agent.handoffs else 0
        asked = turns + bool(agent.output_signature)
        declared = Declaration(asked * (1 + self.max_retries), [agent.model] if asked else [])
        for tool in all_members(agent.tools):
            declared += (one_call := tool.declare(definition)).times(turns * MAX_CALLS_PER_TURN)
            if one_call.may_pause and one_call.max_calls is None and (why := tool.why_it_cannot_pause()):
                declared.warnings.append(f"its {why}")
        return declared


class _Dialogue:
    """One evaluation's exchanges with the model."""

    def __init__(
        self,
        evaluator: DeclarativeEvaluator,
        agent: AnyAgent,
        inputs: dict[str, Any],
        context: FlockContext,
        remarks: Sequence[str],
    ) -> None:
        active = context._active
        self._evaluator = evaluator
        self._agent = agent
        self._context = context
        self.shape = evaluator.shape(agent)
        # A subclass may run this loop again on other values, whose replies must not be taken for these.
        self._call = (
            REPLY if inputs is active.inputs or _are_same(inputs, active.inputs) else Call("model", "", key_of(inputs))
        )
        self._model = context.model(agent.model)
        self._earlier = conversation_of(active)
        self.tools: dict[str, Tool] = {tool.name: tool for tool in all_members(agent.tools)} if agent.tools else {}
        self._varying = [t for t in agent.tools if type(t).offered is not Tool.offered] if agent.tools else ()
        for to in agent.handoffs:
            transfer = _Transfer(context.definition.agent(name_of(to), agent.name), self.tools)
            self.tools[transfer.name] = transfer
        *opening, task = evaluator.messages(agent, inputs)
        self.awaited = awaited_by(active) if self._earlier else None
        """The call that a follow-up begins with."""
        if self.awaited:
            active.has_followed_up = True
            task = {"role": "user", "content": DECIDED}
        task = with_background(task, remarks) if remarks else task
        this_turn = [task, *active.variables.get(TOOL_MESSAGES, ())] if not active.scope.caller else [task]
        if active.earlier_attempts and not self._earlier:  # A chat's turn has them among its tool messages.
            this_turn += active.earlier_attempts.messages
        if this_turn[1:] and marks_in(this_turn) and not hears(active):
            this_turn = [message for message in this_turn if MARKS not in message]
        if self._earlier and self._earlier.system:
            opening = with_instruction(opening, self._earlier.system)
        schemas = (self.shape.schema if self.shape else None, *(self._offered() if self.tools else ()))
        replay = active.scope.run.replay
        may_cut = not replay or replay.may_cut_inputs
        self.transcript = Transcript(self._model, opening, self._earlier, this_turn, schemas, may_cut, agent.cut_inputs)
        self.transcript.reading = context._read
        self.listens = bool(active.scope.run.inbox or replay) and not active.scope.caller and self._call is REPLY
        """Whether it takes the messages that are sent to the run."""
        self._turns_left = agent.max_turns if self.tools else 0
        self._course = _course_of(agent, context) if self.tools else None
        self._replies = 0
        self._heard_after = -1

    async def answer(self) -> Any:
        """The agent's outputs, or a transfer. Turns with tools carry no schema, since some servers then call none."""
        outputs = self._agent.output_signature.fields
        shape = self.shape
        closing = None
        while True:
            offers_tools = self._turns_left > 0 and not closing
            if not (offers_tools or outputs):
                return {}
            if self.listens:
                await self.hears_more()
            advice = self._course.advice(self._context._maker, self._replies) if self._course and offers_tools else None
            reply = await self.ask(None if offers_tools else shape, closing or advice, offers_tools)
            self._replies += 1
            if reply.tool_calls and (offers_tools or (reply.parsed is None and (shape or not reply.text))):
                if (transfer := await self.use_tools(reply)) and not (self.listens and await self.hears_more()):
                    return transfer
                self._turns_left -= 1
                if self._turns_left == 0 or (self._course and self._course.is_stuck):
                    self._run_out(
                        f"used all its max_turns={self._agent.max_turns}"
                        if self._turns_left == 0
                        else "kept making the same calls"
                    )
                    closing = "No more tools can be called. Answer with what you have."
                continue
            if self._course and self._course.ends_the_loop(advice):
                self._run_out("was near the end of its turns or its budget")
            if shape is None:
                return dict.fromkeys(outputs, reply.text)
            if reply.parsed is not None:
                return reply.parsed
            self.transcript.add([{"role": "assistant", "content": reply.text, **reply.extra}])
            closing = "Now give that answer as the JSON object."

    async def hears_more(self, answer: Any = None) -> bool:
        """Take in the messages that have been sent to the run. An `answer` that they overtake is no longer the last."""
        from flock.engine.llm.steering import new_messages

        if self._heard_after == self._replies:
            return False
        self._heard_after = self._replies
        if not (messages := await new_messages(self._context._maker, self._replies)):
            return False
        if answer:
            active = self._context._active
            active.scope.run.emit(events.Discarded(active.scope.run.id, active.address, self._agent.name, "retry"))
            messages.insert(0, self._evaluator.answer_message(as_dict(answer)))
        self.transcript.add(messages)
        return True

    async def ask(self, shape: Signature | None, closing: str | None = None, with_tools: bool = False) -> Reply:
        """The model's next reply. A prompt that proves too long is made shorter, and sent again."""
        reminders = await self._reminders() if self._agent.reminder or self._agent.tools else ()
        ending: tuple[Message, ...] = ()
        if reminders or closing:
            text = "\n\n".join([*reminders, *filter(None, [closing])])
            ending = ({"role": "user", "content": text} | ({CHANGING: True} if with_tools or reminders else {}),)
        shrinks_left = _MOST_SHRINKS
        try:
            while True:
                request = self._request(ending, with_tools)
                call = ModelCall(self._context._maker, request, shape, self._evaluator.max_retries)
                call.known_as = self._call
                call.outputs = self.shape
                try:
                    return await call.reply()
                except ContextOverflowError as error:
                    if not (shrinks_left and self.transcript.shrink(error)):
                        raise
                shrinks_left -= 1
        except ContextOverflowError as error:
            self._explain(error)
            raise

    def _request(self, ending: Sequence[Message], with_tools: bool) -> Request:
        evaluator = self._evaluator
        transcript = self.transcript
        description = self._agent.description
        if not transcript.is_short:
            self._note_what_is_left_out()
        messages = [*transcript.messages, *ending]
        if not transcript.is_short and marks_in(messages):
            messages = self._context._read(messages)
        offered = self._offered() if with_tools else ()
        request = Request(messages, None, offered, evaluator.settings | self._agent.sampling, self._model)
        request.template = [getattr(description, "template", description), evaluator.examples]
        request.template += getattr(description, "wording", ())
        request.left_out = transcript.left_out
        return request

    def _explain(self, error: ContextOverflowError) -> None:
        if not self._agent.cut_inputs:
            ways = "Split them with a MapAgent, choose a larger model, or allow cutting with cut_inputs=True."
            error.args = (f"{error} The inputs of {self._agent.name!r} do not fit. {ways}",)

    async def use_tools(self, reply: Reply, is_awaited: bool = False) -> HandOffRequest | None:
        """Gives the transfer that is among the calls, if any."""
        from flock.engine.llm.tool_calls import answer_calls

        effects = self._context._active.effects
        before = len(effects)
        marks = self._context._active.marks
        self.transcript.add(exchange := await answer_calls(self._context._maker, reply, self.tools, is_awaited))
        if self._course:
            has_waited = any(done.kind == "answer" and done.address == done.address.call for done in effects[before:])
            self._course.add_turn(reply, exchange[1:], has_waited)
        for message in with_marks(exchange, news(marks, self._context._active.marks)) if self._earlier else ():
            self._context.append_variable(TOOL_MESSAGES, message)
        called = (self.tools.get(call.name) for call in reply.tool_calls)
        return next((HandOffRequest(tool.target) for tool in called if isinstance(tool, _Transfer)), None)

    def _offered(self) -> list[Schema]:
        """Those that vary come last, so that a provider's cache of the prompt holds up to them."""
        if not (varying := self._varying):
            return [tool.schema for tool in self.tools.values()]
        theirs = {member.name for member in all_members(varying)}
        shown = [member for tool in varying for member in tool.offered(_context_of(tool, self._context))]
        return [tool.schema for tool in (*(t for t in self.tools.values() if t.name not in theirs), *shown)]

    async def _reminders(self) -> list[str]:
        sources = [
            (tool.remind, part_name(tool.name)) for tool in self._agent.tools if type(tool).remind is not Tool.remind
        ]
        sources += [(self._agent.reminder, INSTRUCTIONS)] if self._agent.reminder else []
        texts = [await invoke(remind, FlockContext(self._context._active, maker)) for remind, maker in sources]
        return [as_text(text) for text in texts if text]

    def _run_out(self, how: str) -> None:
        self._turns_left = 0
        self._context.note(MAX_TURNS, f"Agent {self._agent.name!r} {how}, and answered with what it had.")

    def _note_what_is_left_out(self) -> None:
        window = self.transcript.window
        if window.shortened or window.dropped:
            counts = f"{window.shortened:,} message(s) were shortened and {window.dropped:,} left out"
            self._context.note("left_out", f"To fit the context of {self._model.name}, {counts}.")
            if self._agent.tools:
                self.tools.setdefault((reader := ResultReader(self.transcript)).name, reader)


def _course_of(agent: AnyAgent, context: FlockContext) -> Course:
    from flock.engine.llm.course import Course

    return Course(agent.max_turns, context._active.scope.budget)


def _are_same(inputs: Mapping[str, Any], others: Mapping[str, Any]) -> bool:
    return inputs.keys() == others.keys() and all(inputs[name] is others[name] for name in inputs)


async def _remarks(agent: AnyAgent, context: FlockContext) -> list[str]:
    return [remark for tool in agent.tools if (remark := await tool.prepare(_context_of(tool, context)))]


def _context_of(tool: Tool, context: FlockContext) -> FlockContext:
    """Its effects are counted apart, so that giving it to an agent moves none of that agent's records."""
    return FlockContext(context._active, part_name(tool.name))


def purpose_of(agent: AnyAgent) -> str:
    """What others are told that it is for: its author's description, even under optimised instructions."""
    return str(vars(agent).get("_purpose", agent.description))


class _Transfer(Tool):
    is_internal = is_transfer = True

    def __init__(self, target: AnyAgent, taken: Mapping[str, Tool]) -> None:
        name = re.sub("[^A-Za-z0-9]", "_", f"transfer_to_{target.name}")[:64]
        if name in taken and getattr(taken[name], "target", None) != target.name:
            name = f"{name[:55]}_{hashlib.sha256(target.name.encode(errors='replace')).hexdigest()[:8]}"
        about = f"Pass the request on to {target.name}. {purpose_of(target)}".strip()
        super().__init__(name, about, Signature.of(None), read_only=True)
        self.target = target.name

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> str:
        return f"Passed on to {self.target}."
