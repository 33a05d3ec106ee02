"""Keeps credentials out of errors, logs and cache keys."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

_SECRET_NAME = re.compile(r"(^|[_-])(api_?key|key|secret|token|password|credentials?|headers)$", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(r"key$|secret|token|passw|credential|auth|^sig|signature|^code$", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+@")
_MASK = "[redacted]"


def is_secret(name: str) -> bool:
    """Whether a name suggests that its value is a key."""
    return bool(_SECRET_NAME.search(name))


def secrets_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """The values that may be credentials. Short ones are flags and names, not keys."""
    for name, value in settings.items():
        if is_secret(name):
            for text in value.values() if isinstance(value, Mapping) else [value]:
                if isinstance(text, str) and len(text) >= 8:
                    yield text.removeprefix("Bearer ")


def redact(text: str, secrets: Iterable[str | None]) -> str:
    """Mask the given secrets, those in the environment, and logins in URLs."""
    known = {secret.strip() for secret in (*secrets, *secrets_in(os.environ)) if secret and secret.strip()}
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
