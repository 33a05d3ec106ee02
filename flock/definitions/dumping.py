"""Plain data as YAML that a person can go on editing."""

from __future__ import annotations

import re
from typing import Any

import yaml

from flock.definitions.document import NUMBER


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def generate_anchor(self, node: yaml.Node) -> str:
        """An agent or a model that is used twice is written once, under an anchor with its name."""
        number = super().generate_anchor(node).lstrip("id0")
        name = next((value.value for key, value in node.value if key.value in ("name", "part")), "shared")
        return f"{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:40]}-{number}"

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML leaves 1e3 bare, and would lose these rarer line breaks in any other style.
        style = '"' if NUMBER.match(data) or re.search("[\x85\u2028\u2029]", data) else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def represent_dict(self, data: Any) -> yaml.MappingNode:
        return self.represent_mapping("tag:yaml.org,2002:map", data, flow_style=list(data) == ["part"])


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(dict, _Dumper.represent_dict)


def dump(data: dict[str, Any]) -> bytes:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120, encoding="utf-8")
