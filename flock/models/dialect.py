"""Writes chat-completion requests in the form that one model accepts, learning from its refusals."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from enum import IntEnum
from typing import Any
from weakref import WeakKeyDictionary

from flock.common.log import log
from flock.messages import Message, OnText, Reply, Request, Schema
from flock.models.failures import Failure
from flock.models.schemas import strict_schema, with_root_inlined

Body = dict[str, Any]

_DROPPABLE = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "presence_penalty", "frequency_penalty"),
    *("logit_bias", "logprobs", "top_logprobs", "reasoning_effort", "parallel_tool_calls", "stream_options"),
)
_OTHER_CAP = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}

# A value out of range matches none of these: that is the user's mistake, and is reported.
_REFUSES = re.compile(
    r"unsupported|(not|n't) (currently |yet )?(be )?(support|allow|permit|accept|implement|available)"
    r"|unrecogni[sz]ed|unknown (param|field|name|arg|variant)|unexpected (keyword|field|param)|deprecated"
    r"|unavailable|only the default|may only be|cannot both|extra_forbidden"
)
_NAMES_FORMAT = re.compile(r"response.format|json.schema|json.object|json mode|structured output|output.format")
_BLAMES_SCHEMA = re.compile(r"invalid (json.)?schema|schema is (too|invalid)|\.schema\b|\bstrict\b")
_LISTS_CHOICES = re.compile(r"(must|should) be (one of|['\"`])")
_BLAMES_TOOL = re.compile(r"for (function|tool)|\btools[.\[]")


class Form(IntEnum):
    """The ways to ask for an object, from the surest to the most widely understood."""

    STRICT_SCHEMA = 0
    SCHEMA = 1
    JSON_OBJECT = 2
    PROMPT = 3


class Dialect:
    def __init__(self, model: str) -> None:
        self._model = model
        self._form = Form.STRICT_SCHEMA
        self._form_by_schema: WeakKeyDictionary[Schema, Form] = WeakKeyDictionary()
        self._dropped: frozenset[str] = frozenset()
        self._cap_name: str | None = None

    async def send(
        self,
        request: Request,
        on_text: OnText | None,
        post: Callable[[Body, OnText | None], Awaitable[Reply]],
    ) -> Reply:
        """Post the request, and again in a plainer form for as long as a refusal says what to change."""
        refused: list[Body] = []
        while True:
            form = self._form_for(request.schema)
            body = self._write(request, form, stream=on_text is not None)
            try:
                return await post(body, on_text)
            except Failure as failure:
                # Learning looks at what was sent, since a concurrent call may have learnt the same.
                if (
                    failure.status not in (400, 422)
                    or not self._learn(str(failure).lower(), body, request.schema, form)
                    or self._write(request, self._form_for(request.schema), on_text is not None) in refused
                ):
                    raise
                refused.append(body)

    def _form_for(self, schema: Schema | None) -> Form:
        if schema is None:
            return self._form
        best = Form.STRICT_SCHEMA if strict_schema(schema) else Form.SCHEMA
        return max(self._form, self._form_by_schema.get(schema, best))

    def _write(self, request: Request, form: Form, stream: bool) -> Body:
        body: Body = {name: value for name, value in request.settings.items() if value is not None}
        body["model"] = self._model
        body["messages"] = list(request.messages)
        if request.tools:
            body["tools"] = [_function(tool) for tool in request.tools]
        else:  # Providers refuse these without tools.
            body.pop("tool_choice", None)
            body.pop("parallel_tool_calls", None)
        if request.schema:
            body |= _ask_for(request.schema, form, request.messages)
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        for name in self._dropped:
            body.pop(name, None)
        if self._cap_name and _OTHER_CAP[self._cap_name] in body:
            body[self._cap_name] = body.pop(_OTHER_CAP[self._cap_name])
        return body

    def _learn(self, complaint: str, body: Body, schema: Schema | None, form: Form) -> bool:
        refuses = _REFUSES.search(complaint)
        if schema and form < Form.PROMPT and not _BLAMES_TOOL.search(complaint):
            if form < Form.JSON_OBJECT and _BLAMES_SCHEMA.search(complaint):
                self._form_by_schema[schema] = Form(form + 1)
                log.info("{} refused the schema {}; asking less strictly", self._model, schema.name)
                return True
            if _NAMES_FORMAT.search(complaint) and (refuses or _LISTS_CHOICES.search(complaint)):
                self._form = max(self._form, Form.JSON_OBJECT, Form(form + 1))
                log.info("{} refused the response format; putting the schema in the prompt", self._model)
                return True
        if not refuses:
            return False
        named = [word for word in re.findall(r"\w+", complaint) if word in body]
        for name in named:
            if name in _OTHER_CAP:
                self._cap_name = _OTHER_CAP[name]
                return True
            if name in _DROPPABLE:
                self._dropped |= {name, "top_logprobs"} if name == "logprobs" else {name}
                log.warning("{} refused {}; leaving it out from now on", self._model, name)
                return True
        return False


def _function(tool: Schema) -> Body:
    # Never strict, which would force the model to fill in arguments that have defaults.
    function = {"name": tool.name, "parameters": with_root_inlined(tool.json)}
    if tool.description:
        function["description"] = tool.description
    return {"type": "function", "function": function}


def _ask_for(schema: Schema, form: Form, messages: Sequence[Message]) -> Body:
    if form <= Form.SCHEMA:
        strict = form is Form.STRICT_SCHEMA
        wanted = {
            "name": re.sub(r"[^A-Za-z0-9_-]", "_", schema.name)[:64] or "reply",
            "strict": strict,
            "schema": strict_schema(schema) if strict else with_root_inlined(schema.json),
        }
        if schema.description:
            wanted["description"] = schema.description
        return {"response_format": {"type": "json_schema", "json_schema": wanted}}

    text = json.dumps(with_root_inlined(schema.json), ensure_ascii=False, separators=(",", ":"))
    body: Body = {"messages": _instructed(messages, f"Answer with one JSON object that fits this schema:\n{text}")}
    if form is Form.JSON_OBJECT:
        body["response_format"] = {"type": "json_object"}
    return body


def _instructed(messages: Sequence[Message], instruction: str) -> list[Message]:
    """Many chat templates allow one system message only, so an existing one is extended."""
    if not messages or messages[0].get("role") not in ("system", "developer"):
        return [{"role": "system", "content": instruction}, *messages]
    content = messages[0].get("content") or ""
    if isinstance(content, str):
        content = f"{content}\n\n{instruction}"
    else:
        content = [*content, {"type": "text", "text": instruction}]
    return [{**messages[0], "content": content}, *messages[1:]]
