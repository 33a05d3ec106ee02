"""A flock as an AG-UI agent. A thread is a session, partial outputs are the state, and a question is an interrupt."""

from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any

from ag_ui.core import ResumeEntry, RunAgentInput
from fastapi import APIRouter, Depends, Request, Response
from pydantic import ValidationError

from flock.address import Address
from flock.common.values import as_text, only, without_empty
from flock.errors import JournalError
from flock.events import Event, Partial, StepFinished, StepStarted, ToolCalled, ToolReturned
from flock.messages import Message, text_of
from flock.results import Question
from flock.serve.answers import WAITING, LiveAnswer, require_text, text_of_answer
from flock.serve.handle import RunHandle
from flock.serve.json_text import KEEP_ALIVE, data_line, json_text
from flock.serve.reading import ChatRun
from flock.serve.refusals import Invalid, Refusal, faults_in
from flock.serve.routes import event_stream, read_body
from flock.serve.runs import Caller, Dependency, Runs

Json = dict[str, Any]


def ag_ui_routes(runs: Runs, caller: Dependency) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.post("/ag-ui")
    async def run_agent(request: Request, who: Annotated[Caller, Depends(caller)]) -> Response:
        try:
            asked = RunAgentInput.model_validate(await read_body(request))
        except ValidationError as error:
            raise Invalid(faults_in(error)) from None
        shown: set[str] = set()
        if not asked.resume:
            run = await _start(runs, who, asked)
        else:
            run = RunHandle(runs, asked.resume[0].interrupt_id.rpartition(" ")[0], who, is_followed=True)
            await run.skip_recorded()
            if all(entry.status == "resolved" for entry in asked.resume):
                shown = await _answer(run, asked.resume)
            elif _has_moved_on(asked, await run.read()):
                run = await _start(runs, who, asked)
            else:
                await run.cancel()
        return event_stream(_lines(run, _Translation(run, asked, shown)))

    return router


def _state_of(asked: RunAgentInput) -> Json:
    return asked.state if isinstance(asked.state, dict) else {}


def _has_moved_on(asked: RunAgentInput, paused: ChatRun) -> bool:
    """Whether the user has sent another message in place of an answer."""
    last = asked.messages[-1].model_dump() if asked.messages else {}
    return last.get("role") == "user" and text_of(last) not in paused.input.values()


async def _start(runs: Runs, who: Caller, asked: RunAgentInput) -> RunHandle:
    contract = runs.contract
    input = only(_state_of(asked), contract.input_names)
    messages = [message.model_dump() for message in asked.messages]
    said: list[Message] = [
        {"role": message["role"], "content": text}
        for message in messages
        if message["role"] in ("user", "assistant", "system", "developer") and (text := text_of(message))
    ]
    is_spoken = bool(contract.text_input and messages and messages[-1]["role"] == "user")
    if contract.text_input and is_spoken:
        require_text(messages[-1]["content"])
        input[contract.text_input] = said.pop()["content"] if text_of(messages[-1]) else ""
    if asked.context:
        page = "\n".join(f"{entry.description}: {entry.value}" for entry in asked.context)
        said.append({"role": "user", "content": f"The page that I have open says:\n{page}"})
    # A client with no message of its own, such as a form, does not say what the conversation has been.
    return await runs.start(
        input, who, session=asked.thread_id, messages=said, is_whole=is_spoken, withdraw=True, is_followed=True
    )


async def _answer(run: RunHandle, entries: list[ResumeEntry]) -> set[str]:
    """Gives the addresses of the tool calls that the client had been shown before."""
    paused = await run.read()
    shown = {*map(_call_of, paused.pending), *await run.tool_calls()}
    for entry in entries:
        question = entry.interrupt_id.rpartition(" ")[2]
        answer = entry.payload if isinstance(entry.payload, dict) else {"approved": entry.payload}
        await run.read(wait=True)  # It pauses again until it has all its answers.
        await run.answer(question, answer)
    return shown


def _call_of(question: Question) -> str:
    return Address(question.id).call


class _Translation:
    def __init__(self, run: RunHandle, asked: RunAgentInput, shown: set[str]) -> None:
        """`shown` are the addresses of the tool calls that the client knows of."""
        self.run_id = run.id
        self.ids = {"threadId": asked.thread_id, "runId": asked.run_id}
        self._answer = LiveAnswer(run.runs.service.flock)
        self._shown = shown
        self._state = _state_of(asked)
        self._message = ""
        self._messages = 0
        self._step = ""

    def hear(self, event: Event) -> Iterator[Json]:
        yield from self._text(*self._answer.hear(event))
        match event:
            case StepStarted() if event.address.is_top and event.agent:
                yield from self._end_step()
                self._step = event.agent
                yield {"type": "STEP_STARTED", "stepName": self._step}
            case Partial() if event.address.parent.is_top and not self._answer.may_be_rejected(event.agent):
                yield {"type": "STATE_SNAPSHOT", "snapshot": self._state | event.value}
            case StepFinished(step=step) if step.address.is_top and step.outputs and not step.is_rejected:
                self._state = self._state | step.outputs
                yield {"type": "STATE_SNAPSHOT", "snapshot": self._state}
            case ToolCalled() | ToolReturned():
                yield from self._tool(event)

    def finish(self, run: ChatRun) -> Iterator[Json]:
        is_waiting = run.status == "paused" and not run.pending
        if told := run.reply or (WAITING if is_waiting else ""):
            yield from self._text(True, told)
        elif [type(value) for value in run.answer.values()] == [str]:
            yield from self._text(*self._answer.finish(text_of_answer(run.answer)))
        yield from self._text(True, "")
        yield from self._end_step()
        yield self._ending(run, is_told=bool(told))

    def _ending(self, run: ChatRun, is_told: bool) -> Json:
        """`is_told` means that the client was sent a notice in place of the run's outputs."""
        if run.status in ("failed", "refused", "running") and not run.reply:
            why = run.refusal or run.error or "The server is stopping."
            return {"type": "RUN_ERROR", "message": why, "code": run.status}
        if run.status in ("exhausted", "unsure") and run.draft is None:
            return {"type": "RUN_ERROR", "message": "No answer passed the rules.", "code": run.status}
        outcome: Json = {"type": "cancelled" if run.status == "cancelled" else "success"}
        if run.pending:
            outcome = {"type": "interrupt", "interrupts": list(map(self._interrupt, run.pending))}
        result = {"status": run.status} if is_told else run.outputs or run.draft
        return without_empty({"type": "RUN_FINISHED", "outcome": outcome, "result": result}) | self.ids

    def _interrupt(self, question: Question) -> Json:
        about = {"id": f"{self.run_id} {question.id}", "message": question.question, "responseSchema": question.schema}
        if (call := _call_of(question)) in self._shown:
            return about | {"reason": "tool_call", "toolCallId": f"{self.run_id}:{call}"}
        return about | {"reason": "input_required", "metadata": {"inputs": question.inputs}}

    def _tool(self, event: ToolCalled | ToolReturned) -> Iterator[Json]:
        call = {"toolCallId": f"{self.run_id}:{event.address}"}
        if event.address not in self._shown:
            self._shown.add(event.address)
            yield from self._text(True, "")
            yield {"type": "TOOL_CALL_START", **call, "toolCallName": event.tool}
            yield {"type": "TOOL_CALL_ARGS", **call, "delta": json_text(event.arguments)}
            yield {"type": "TOOL_CALL_END", **call}
        if isinstance(event, ToolReturned):
            content = as_text(event.result)
            yield {"type": "TOOL_CALL_RESULT", **call, "messageId": f"{call['toolCallId']}:result", "content": content}

    def _text(self, has_ended: bool, text: str) -> Iterator[Json]:
        if has_ended and self._message:
            yield {"type": "TEXT_MESSAGE_END", "messageId": self._message}
            self._message = ""
        if text and not self._message:
            self._message = f"{self.ids['runId']}:{self._messages}"
            self._messages += 1
            yield {"type": "TEXT_MESSAGE_START", "messageId": self._message, "role": "assistant"}
        if text:
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._message, "delta": text}

    def _end_step(self) -> Iterator[Json]:
        if self._step:
            yield {"type": "STEP_FINISHED", "stepName": self._step}


async def _lines(run: RunHandle, translation: _Translation) -> AsyncIterator[str]:
    yield data_line({"type": "RUN_STARTED", **translation.ids})
    try:
        async for event in run.follow():
            if event is None:
                yield KEEP_ALIVE
            elif lines := "".join(map(data_line, translation.hear(event[1]))):
                yield lines
        yield "".join(map(data_line, translation.finish(await run.read())))
    except (Refusal, JournalError) as error:
        yield data_line({"type": "RUN_ERROR", "message": str(run.runs.audience.refusal(error))})
