"""The tools that a workflow's tasks offer to the model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flock.errors import WiringError
from flock.extend import Field, FlockContext, Signature, Tool, as_tool
from flock.messages import Schema
from flock.tools.web import Scrape, search, stock
from flock.tools.web.addresses import Allowed
from flock.tools.web.http import HttpTool
from flock.workflows.custom_tools import wire_name
from flock.workflows.enums import HttpMethod, ToolMode
from flock.workflows.format import Config, CustomToolTemplate

_ASKED_FOR_AS = {
    "search": {"ALL", "serper", "duckduckgo"},
    "scrape": {"ALL", "jina", "browserless", "scraper"},
    "stock": {"ALL", "stock"},
}


class Toolbox:
    """Each mapping is by `wire_name`. The caller's `added` tools replace others of the same name."""

    def __init__(self, config: Config, added: Iterable[Any], allow_private: Allowed) -> None:
        built_in: list[Tool] = [search, Scrape(allow_private=allow_private), stock]
        self.runnable = {tool.name: tool for tool in built_in if _ASKED_FOR_AS[tool.name] & set(config.tools)}
        self.declared_names: dict[str, str] = {}
        described: dict[str, Schema] = {}
        for index, custom in enumerate(config.custom_tools or ()):
            if (name := wire_name(custom.name)) in self.declared_names:
                raise WiringError(
                    f"config.custom_tools[{index}].name: a model could not tell two tools {name!r} apart."
                )
            self.declared_names[name] = custom.name
            if custom.mode is ToolMode.CUSTOM:
                self.runnable.pop(name, None)
                described[name] = Schema(name, custom.parameters or {}, custom.description)
            else:
                self.runnable[name] = _http_tool(name, custom, allow_private)
        own = {wire_name(tool.name): tool for tool in map(as_tool, added)}
        self.runnable |= own
        self.schemas = described | {name: tool.schema for name, tool in self.runnable.items()}
        """Every tool, with those that only the workflow's caller can execute."""
        self.web_search = own.get("search", search)


class _BareGet(HttpTool):
    """Dria's GET sends none of the model's arguments."""

    async def run(self, arguments: dict[str, Any], context: FlockContext) -> str:
        return await super().run({}, context)


def _http_tool(name: str, tool: CustomToolTemplate, allow_private: Allowed) -> Tool:
    assert tool.url and tool.method
    return (_BareGet if tool.method is HttpMethod.GET else HttpTool)(
        name,
        tool.description,
        tool.url,
        tool.method,
        parameters=Signature(Field(key, str) for key in tool.body or ()),
        headers=tool.headers,
        allow_private=allow_private,
    )
