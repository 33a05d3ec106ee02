"""Which elements of a web page a browser does not show. Where that is unsure, an element counts as shown."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement

from flock.documents.extra import library

UNDISPLAYED = "UNDISPLAYED"
INVISIBLE = "INVISIBLE"
"""The attributes that `apply_styles` sets. A page has neither, since its own are read in small letters."""
MAX_STEPS = 2000
"""For each element, on average. Some selectors take time in the square of a page's size, or worse."""
_LEAST_ELEMENTS = 1000
_HIDING = {
    "display": ("none",),
    "visibility": ("hidden", "collapse"),
    "content-visibility": ("hidden",),
    "animation": (),
    "animation-name": (),
}
_PSEUDO_CLASS = re.compile(r"(?<![:\\]):[\w-]+(\([^()]*\))?")
_UNLAYERED = (math.inf,)


class _Setting(NamedTuple):
    name: str
    value: str
    precedence: tuple[Any, ...]
    """What counts before the specificity of its selector."""


class _Scope(NamedTuple):
    """What a rule stands in."""

    selectors: Sequence[str] = ()
    layer: tuple[str, ...] = ()
    is_sure: bool = True
    """A rule for some screens or browsers only may show an element, but not hide it."""


class _TooIntricate(Exception):
    pass


def apply_styles(page: Any) -> list[str]:
    """Marks the elements that have no box, and those whose box is empty. Gives the warnings."""
    tags = page.find_all()
    warnings = []
    try:
        matched = _Sheets(tags).matched()
    except (_TooIntricate, RecursionError):
        matched = {}
        warnings.append("its style sheets are too intricate to apply, so text that they hide is read.")
    for tag in tags:
        if tag.name not in ("html", "body"):  # A page that hides its whole body does so only until it has loaded.
            _mark(tag, matched.get(id(tag), []))
    return warnings


def _mark(tag: Any, settings: list[_Setting]) -> None:
    if tag.has_attr("style"):
        inline = library("tinycss2").parse_blocks_contents(tag["style"])
        settings += filter(None, (_setting(item, is_inline=True) for item in inline))
    values = {name: value for name, value, _ in sorted(settings, key=lambda setting: setting.precedence)}
    is_closed = not tag.has_attr("open") if tag.name == "dialog" else tag.has_attr("popover")
    is_marked = is_closed or tag.get("hidden") not in (None, "until-found")
    if values.get("display", "none" if is_marked else "") == "none" or values.get("content-visibility") == "hidden":
        tag[UNDISPLAYED] = ""
    visibility = values.get("visibility", "inherit")
    may_fade_in = values.get("animation", "none") != "none"
    inherits = visibility in ("inherit", "unset") and tag.parent.has_attr(INVISIBLE)
    if inherits or (visibility in _HIDING["visibility"] and not may_fade_in):
        tag[INVISIBLE] = ""


def _setting(item: Any, layer: tuple[float, ...] = _UNLAYERED, is_inline: bool = False) -> _Setting | None:
    if item.type != "declaration" or item.lower_name not in _HIDING:
        return None
    rank = [-place for place in layer] if item.important else list(layer)
    if not (value := _text(item.value).lower()):
        return None
    return _Setting(item.lower_name.removesuffix("-name"), value, (item.important, is_inline, rank))


class _Sheets:
    """The `<style>` sheets of a page, as far as they show or hide."""

    def __init__(self, tags: list[Any]) -> None:
        self._tags = tags
        self._css = library("tinycss2")
        self._matcher = library("cssselect2").Matcher()
        self._layers: dict[tuple[str, ...], int] = {}
        self._steps_left = MAX_STEPS * max(len(tags), _LEAST_ELEMENTS)
        for sheet in tags:
            is_css = sheet.name == "style" and sheet.get("type", "").lower() in ("", "text/css")
            if is_css and not sheet.find_parent(["noscript", "template"]):
                media = self._css.parse_component_value_list(sheet.get("media", ""))
                self._read_for(media, self._css.parse_stylesheet(sheet.get_text()), _Scope())

    def matched(self) -> dict[int, list[_Setting]]:
        """Each tag's settings by its `id()`, in the order of their specificity and then of their place."""
        if not self._matcher.order:
            return {}
        document = Element("")
        nodes: dict[int, Element] = {}
        for tag in self._tags:
            attributes = {name: " ".join(tag.get_attribute_list(name)) for name in tag.attrs}
            node = nodes[id(tag)] = SubElement(nodes.get(id(tag.parent), document), tag.name, attributes)
            node.text = "text" if tag.contents else None  # For `:empty`.
        wrapper = self._wrapper()
        elements = (element for root in document for element in wrapper.from_html_root(root).iter_subtree())
        found = ([setting for *_, setting in self._matcher.match(element)] for element in elements)
        return dict(zip(nodes, found, strict=True))

    def _wrapper(self) -> Any:
        spend = self._spend

        class Counted(library("cssselect2").ElementWrapper):  # type: ignore[misc]
            """Each look at an element is a step. The library's own lists of relatives recurse, and fill the memory."""

            ancestors = property(lambda self: _chain(self, "parent"))
            previous_siblings = property(lambda self: _chain(self, "previous"))

            def __getattribute__(self, name: str) -> Any:
                spend(1)
                return object.__getattribute__(self, name)

        return Counted

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise _TooIntricate

    def _read_for(self, media: list[Any], items: list[Any], scope: _Scope) -> None:
        fits = set(map(_fits_screens, _between_commas(media)))
        if fits != {False}:
            self._read(items, scope._replace(is_sure=scope.is_sure and True in fits))

    def _read(self, items: list[Any], scope: _Scope) -> None:
        layer = (*(self._layers[scope.layer[: at + 1]] for at in range(len(scope.layer))), *_UNLAYERED)
        for item in items:
            if setting := _setting(item, layer):
                self._add(setting, scope)
            if item.type not in ("qualified-rule", "at-rule"):
                continue
            inner = self._css.parse_blocks_contents(item.content or "")
            if item.type == "qualified-rule":
                selectors = [self._within(scope, tokens) for tokens in _between_commas(item.prelude)]
                self._read(inner, scope._replace(selectors=selectors))
            elif item.lower_at_keyword == "media":
                self._read_for(item.prelude, inner, scope)
            elif item.lower_at_keyword == "layer":
                layers = [self._layer(scope, _text(tokens)) for tokens in _between_commas(item.prelude)]
                self._read(inner, scope._replace(layer=layers[0]))
            else:
                self._read(inner, scope._replace(is_sure=False))

    def _layer(self, scope: _Scope, name: str) -> tuple[str, ...]:
        """Layers count in the order in which they are first named."""
        path = scope.layer
        for part in (name or str(len(self._layers))).split("."):
            self._spend(len(path))
            path += (part,)
            self._layers.setdefault(path, len(self._layers))
        return path

    def _within(self, scope: _Scope, tokens: list[Any]) -> str:
        selector = _text(tokens)
        if not scope.selectors:
            return selector
        parent = f":is({','.join(scope.selectors)})"
        self._spend(len(parent) * (1 + selector.count("&")))
        pieces = re.split(r"(?<!\\)&", selector)
        return parent.join(pieces) if pieces[1:] else f"{parent} {selector}"

    def _add(self, setting: _Setting, scope: _Scope) -> None:
        """A selector that cannot be read keeps its whole rule from hiding. To show, its pseudo-classes all hold."""
        self._spend(sum(map(len, scope.selectors)))
        if setting.value in _HIDING[setting.name]:
            compiled = _compiled(",".join(scope.selectors)) if scope.is_sure else []
        else:
            lists = (_compiled(text) or _compiled(_PSEUDO_CLASS.sub(":is(*,.any)", text)) for text in scope.selectors)
            compiled = [selector for found in lists for selector in found]
        for selector in compiled:
            if not selector.pseudo_element:
                self._matcher.add_selector(selector, setting)


def _compiled(selectors: str) -> list[Any]:
    compile_list = library("cssselect2").compile_selector_list
    try:
        return list(compile_list(selectors))
    except Exception:  # Besides its own error, it lets those of Python's compiler through.
        return []


def _fits_screens(query: list[Any]) -> bool | None:
    """Whether a media query holds on every screen or on none. None if that depends on the screen."""
    words = [token.lower_value for token in query if token.type == "ident"]
    if set(words) - {"only", "not", "and", "or", "all", "screen"}:
        return words[:1] == ["not"]
    if any(token.type not in ("ident", "whitespace", "comment") for token in query):
        return None
    return "not" not in words


def _between_commas(tokens: list[Any]) -> list[list[Any]]:
    parts: list[list[Any]] = [[]]
    for token in tokens:
        if token == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _text(tokens: list[Any]) -> str:
    return str(library("tinycss2").serialize(token for token in tokens if token.type != "comment")).strip()


def _chain(element: Any, link: str) -> Iterator[Any]:
    while element := getattr(element, link):
        yield element
