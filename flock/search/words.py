"""Texts as the words that keyword search goes by. The databases stem them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from flock.errors import WiringError

MAX_QUERY = 2000
_MAX_TERMS = 64
# Thai, Chinese and Japanese have no spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# The scripts of India write vowels as marks, which `\w` does not match.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff]){{1,60}}")
_ACCENTS = re.compile("[\u0300-\u036f\u05b0-\u05bd\u064b-\u0652]")
"""Those of Latin, Greek and Cyrillic, and the vowel points of Hebrew and Arabic. People type without them."""
_NAME_GAP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[_-]")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_COMMON_WORDS = """a about all also am an and any are as at be been being both but by can could did do does each for
from had has have he her here him his how i if in into is it its just me more most my no nor not of on only or other
our please s she should so some such t than that the their them then there these they this those to too very was
we were what when where which while who whom why will with would you your"""
_COMMON = frozenset(_COMMON_WORDS.split())


def words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).lower())


def terms_of(query: str) -> list[str]:
    """A query's distinct words, without the commonest of English unless it has no others."""
    found = list(dict.fromkeys(words(query[:MAX_QUERY])))
    return ([word for word in found if word not in _COMMON] or found)[:_MAX_TERMS]


def spelled_out(name: str) -> str:
    """`getOrder_status` as `get Order status`."""
    return _NAME_GAP.sub(" ", name)


def storable(text: str) -> str:
    """The text, at the same length, without what a database refuses."""
    return _UNSTORABLE.sub("\ufffd", text)


def request_in(values: Any) -> str:
    """The text among an agent's inputs, as a query."""
    return storable("\n".join(texts_in(values))[:MAX_QUERY]).strip()


def texts_in(value: Any, depth: int = 0) -> list[str]:
    if isinstance(value, str):
        return [value]
    if hasattr(type(value), "model_fields"):
        value = dict(value)
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return [text for item in inner for text in texts_in(item, depth + 1)] if depth < 8 else []


def require_count(name: str, value: Any, least: int = 1, most: int = 1000) -> int:
    if type(value) is not int or not least <= value <= most:
        raise WiringError(f"{name} is a whole number from {least} to {most:,}, not {value!r}.")
    return value
