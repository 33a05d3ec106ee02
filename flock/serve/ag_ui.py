"""A flock as an AG-UI agent. A thread is a session, partial outputs are the state, and a question is an interrupt."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Annotated, Any

from ag_ui.core import ResumeEntry, RunAgentInput
from fastapi import APIRouter, Depends, Request, Response
from pydantic import ValidationError

from flock.address import Address
from flock.common.values import as_text
from flock.core.runs.following import Follower
from flock.errors import JournalError
from flock.events import Event, Partial, StepFinished, StepStarted, ToolCalled, ToolReturned
from flock.messages import Message, text_of
from flock.results import Question
from flock.serve.answers import WAITING, LiveAnswer, require_text, text_of_answer
from flock.serve.checking import MOST_FAULTS
from flock.serve.json_text import json_text
from flock.serve.reading import ChatRun
from flock.serve.refusals import Invalid, Refusal, fault
from flock.serve.routes import event_stream, read_body
from flock.serve.runs import Caller, Runs

Json = dict[str, Any]


def ag_ui_routes(runs: Runs, caller: Callable[..., Any]) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.post("/ag-ui")
    async def run_agent(request: Request, who: Annotated[Caller, Depends(caller)]) -> Response:
        try:
            asked = RunAgentInput.model_validate(await read_body(request))
        except ValidationError as error:
            raise Invalid([fault(f["msg"], *f["loc"], kind=f["type"]) for f in error.errors()[:MOST_FAULTS]]) from None
        follower, shown = Follower(), set[str]()
        if asked.resume and all(entry.status == "resolved" for entry in asked.resume):
            run_id, after = await _answer(runs, who, asked.resume, follower, shown)
        elif asked.resume and not _has_moved_on(asked, paused := await runs.read(_run_of(asked.resume[0]), who)):
            run_id, after = paused.id, await runs.last_event(paused.id, who)
            await runs.cancel(run_id, who)
        else:
            run_id, after = await _start(runs, who, asked, follower), 1
        return event_stream(_lines(runs, who, _Translation(runs, asked, run_id, shown), after, follower))

    return router


def _run_of(entry: ResumeEntry) -> str:
    return entry.interrupt_id.rpartition(" ")[0]


def _has_moved_on(asked: RunAgentInput, paused: ChatRun) -> bool:
    """Whether the user has sent another message in place of an answer."""
    last = asked.messages[-1].model_dump() if asked.messages else {}
    return last.get("role") == "user" and text_of(last) not in paused.input.values()


async def _start(runs: Runs, who: Caller, asked: RunAgentInput, follower: Follower) -> str:
    contract, state = runs.contract, asked.state if isinstance(asked.state, dict) else {}
    input = {name: state[name] for name in contract.input_names if name in state}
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
        input, who, session=asked.thread_id, messages=said, is_whole=is_spoken, withdraw=True, follower=follower
    )


async def _answer(
    runs: Runs, who: Caller, entries: list[ResumeEntry], follower: Follower, shown: set[str]
) -> tuple[str, int]:
    run_id = _run_of(entries[0])
    after, paused = await runs.last_event(run_id, who), await runs.read(run_id, who)
    shown.update(map(_call_of, paused.pending), await runs.tool_calls(run_id, who))
    for entry in entries:
        question = entry.interrupt_id.rpartition(" ")[2]
        answer = entry.payload if isinstance(entry.payload, dict) else {"approved": entry.payload}
        await runs.read(run_id, who, wait=True)  # It pauses again until it has all its answers.
        await runs.answer(run_id, question, answer, who, follower)
    return run_id, after


def _call_of(question: Question) -> str:
    return Address(question.id).call


class _Translation:
    def __init__(self, runs: Runs, asked: RunAgentInput, run_id: str, shown: set[str]) -> None:
        """`shown` are the addresses of the tool calls that the client knows of."""
        self.run_id, self.ids = run_id, {"threadId": asked.thread_id, "runId": asked.run_id}
        self._answer, self._shown = LiveAnswer(runs.service.flock), shown
        self._state = asked.state if isinstance(asked.state, dict) else {}
        self._message, self._messages, self._step = "", 0, ""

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
        if run.status in ("failed", "refused", "running") and not run.reply:
            why = run.refusal or run.error or "The server is stopping."
            yield {"type": "RUN_ERROR", "message": why, "code": run.status}
            return
        if run.status in ("exhausted", "unsure") and run.draft is None:
            yield {"type": "RUN_ERROR", "message": "No answer passed the rules.", "code": run.status}
            return
        outcome: Json = {"type": "cancelled" if run.status == "cancelled" else "success"}
        if run.pending:
            outcome = {"type": "interrupt", "interrupts": list(map(self._interrupt, run.pending))}
        result = {"result": run.outputs or run.draft} if run.outputs or run.draft else {}
        if told:
            result = {"result": {"status": run.status}}
        yield {"type": "RUN_FINISHED", **self.ids, "outcome": outcome, **result}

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
            self._message, self._messages = f"{self.ids['runId']}:{self._messages}", self._messages + 1
            yield {"type": "TEXT_MESSAGE_START", "messageId": self._message, "role": "assistant"}
        if text:
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": self._message, "delta": text}

    def _end_step(self) -> Iterator[Json]:
        if self._step:
            yield {"type": "STEP_FINISHED", "stepName": self._step}


async def _lines(
    runs: Runs, who: Caller, translation: _Translation, after: int, follower: Follower
) -> AsyncIterator[str]:
    def lines(*events: Json) -> str:
        return "".join(f"data: {json_text(event)}\n\n" for event in events)

    yield lines({"type": "RUN_STARTED", **translation.ids})
    try:
        async for event in runs.follow(translation.run_id, who, after, follower):
            if told := lines(*translation.hear(event[1])) if event else ": waiting\n\n":
                yield told
        yield lines(*translation.finish(await runs.read(translation.run_id, who)))
    except (Refusal, JournalError) as error:
        yield lines({"type": "RUN_ERROR", "message": str(runs.audience.refusal(error))})
