"""Where providers' chat completions differ from OpenAI's. Each function changes a shallow copy of the request."""

from __future__ import annotations

from collections.abc import Callable

from flock.messages import Message
from flock.models.adapting.adjustments import Body
from flock.models.adapting.content import attachments_of, parts_of, text_of


def _deepseek(body: Body) -> Body:
    if effort := body.pop("reasoning_effort", None):
        body.setdefault("thinking", {"type": "disabled" if effort == "none" else "enabled"})
        body |= {} if effort == "none" else {"reasoning_effort": effort}
    body["messages"] = [
        message | {"content": text_of(content)}
        if isinstance(content := message.get("content"), list) and not attachments_of(content)
        else message
        for message in body["messages"]
    ]
    return body


def _fireworks(body: Body) -> Body:
    name = body["model"]
    if not (name.startswith(("accounts/", "FW-")) or "#" in name):
        is_router = name.endswith("-fast") or name.partition("/")[0] in ("firerouter", "auto", "auto-instant")
        folder = "" if name.startswith(("models/", "routers/")) else "routers/" if is_router else "models/"
        body["model"] = f"accounts/fireworks/{folder}{name}"
    return body


def _mistral(body: Body) -> Body:
    body.pop("stream_options", None)  # It reports usage unasked.
    if "seed" in body:
        body["random_seed"] = body.pop("seed")
    body["messages"] = [_mistral_message(message) for message in body["messages"]]
    return body


def _mistral_message(message: Message) -> Message:
    if "thinking_parts" not in message and not isinstance(message.get("content"), list):
        return message
    message = dict(message)
    message["content"] = [
        {"type": "document_url", "document_url": part["file"]["file_data"]}
        if "file_data" in part.get("file", ())
        else part
        for part in (*message.pop("thinking_parts", ()), *parts_of(message.get("content")))
    ]
    return message


def _openrouter(body: Body) -> Body:
    if effort := body.pop("reasoning_effort", None):
        body.setdefault("reasoning", {"effort": effort})
    return body


VARIANTS: dict[str, Callable[[Body], Body]] = {
    "deepseek": _deepseek,
    "fireworks_ai": _fireworks,
    "mistral": _mistral,
    "openrouter": _openrouter,
}
