"""Keeps credentials out of errors, logs and cache keys."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from pydantic import SecretStr

_SECRET_NAME = re.compile(r"(^|[_-])(api_?key|key|secret|token|password|credentials?|headers)$", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(r"key$|secret|token|passw|credential|auth|^sig|signature|^code$", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+@")
_QUERY_VALUE = re.compile(r"(?<=[?&])([\w.-]+=)[^&\s'\"]+")
_MASK = "[redacted]"
_LEAST_LENGTH, _DEEPEST = 8, 3

_secrets_of_run: ContextVar[Callable[[], Iterable[str]]] = ContextVar("_secrets_of_run", default=tuple)
"""Gives those that the run which is under way knows of."""


@contextmanager
def knowing(secrets: Callable[[], Iterable[str]]) -> Iterator[None]:
    """Within it, `redact` masks those too."""
    outer = _secrets_of_run.get()
    _secrets_of_run.set(secrets)
    try:
        yield
    finally:
        _secrets_of_run.set(outer)


def is_secret(name: str) -> bool:
    """Whether a name suggests that its value is a key."""
    return bool(_SECRET_NAME.search(name))


def secrets_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """The values that may be credentials. Short ones are flags and names, not keys."""
    for name, value in settings.items():
        if is_secret(name):
            for text in value.values() if isinstance(value, Mapping) else [value]:
                if isinstance(text, str) and len(text) >= _LEAST_LENGTH:
                    yield text.removeprefix("Bearer ")


def secrets_held(value: Any, *, is_all_secret: bool = False, depth: int = 0) -> Iterator[str]:
    """Those in an application's object or its settings: each `SecretStr`, and the texts that are named like keys."""
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str):
        if is_all_secret and len(value) >= _LEAST_LENGTH:
            yield value.removeprefix("Bearer ")
    elif depth < _DEEPEST and not isinstance(value, type | ModuleType):
        for name, inner in islice(_members(value), 200):  # A large mapping is data, not settings.
            yield from secrets_held(inner, is_all_secret=is_all_secret or is_secret(str(name)), depth=depth + 1)


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.copy().items() if len(value) < 1000 else ()
    slots = (*getattr(type(value), "__slots__", ()), *getattr(type(value), "_fields", ()))
    return [*getattr(value, "__dict__", {}).items(), *((name, getattr(value, name, None)) for name in slots)]


def looks_random(secret: str) -> bool:
    """Whether it is safe to mask in ordinary text. A setting such as `SORT_KEY=customer` is not."""
    return len(secret) >= 12 and any(map(str.isdigit, secret)) and any(map(str.isalpha, secret)) and secret[0] != "/"


def masked(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, _MASK)
    return text


def without_queries(text: str) -> str:
    """Without the values in the queries of its URLs, where keys often travel."""
    return _QUERY_VALUE.sub(rf"\1{_MASK}", text)


def redact(text: str, secrets: Iterable[str | None]) -> str:
    """Mask the given secrets, those of the run and of the environment, and logins in URLs."""
    given = (*secrets, *_secrets_of_run.get()(), *secrets_in(os.environ))
    known = {secret.strip() for secret in given if secret and secret.strip()}
    for secret in sorted(known | {quote(secret, safe="", errors="replace") for secret in known}, key=len)[::-1]:
        # A placeholder such as "x" must not blank that letter in every word.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, _MASK, text)
    return _URL_LOGIN.sub(f"{_MASK}@", text)


def public_url(url: str) -> str:
    """The URL without its login and query, where keys may be."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def public_query(url: str) -> list[list[str]]:
    """The URL's query without the parameters that are named like keys. A value long enough to be one is a digest."""
    pairs = parse_qsl(urlsplit(url).query, keep_blank_values=True)
    kept = (pair for pair in pairs if not _SECRET_PARAMETER.search(pair[0]))
    return [[name, text if len(text) < 16 else digest(text)] for name, text in kept]


def digest(value: object) -> str:
    """What tells one value from another without showing it."""
    return hashlib.sha256(str(value).encode(errors="replace")).hexdigest()[:32]
