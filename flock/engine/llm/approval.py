"""A person's approval, which is for one tool and its validated arguments."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from flock.common.values import as_dict, as_plain
from flock.engine.declare.signature import Signature
from flock.engine.declare.tool import Tool
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.context import FlockContext
from flock.engine.run.effects import ask
from flock.errors import InputError
from flock.messages import ToolRequest

_APPROVAL = "approved: bool, reason: str = '' | why not"


class NotRun(InputError):
    """The call was refused before the tool started."""


async def approved(branch: ActiveStep, call: ToolRequest, tool: Tool | None, written: dict[str, Any]) -> dict[str, Any]:
    """The arguments to run the tool with. Raises `NotRun` on a denial.

    A question that is on record is always seen through, even if the tool is gone or now needs no approval.
    """
    replay = branch.scope.run.replay
    for times in itertools.count():
        address = branch.address.suffixed(f"?{times or ''}")
        asked = replay.find_question(address) if replay else None
        if not asked and not (tool and (times or await tool.needs_approval(call.arguments, FlockContext(branch)))):
            break
        shown = asked.inputs if asked and asked.inputs else as_plain(call.arguments)
        answer = await ask(branch, address, f"Allow {spelled(call.name, shown)}?", Signature.of(_APPROVAL), shown)
        if not answer["approved"]:
            raise NotRun(f"A person denied this call, so it did not run. {answer['reason']}".strip())
        if tool is None or as_plain(call.arguments) == shown:
            break
        if (arguments := _as_shown(tool, shown, written)) is not None:
            return arguments
    return call.arguments


def _as_shown(tool: Tool, shown: Mapping[str, Any], written: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments that the person saw, unless the tool would now change them."""
    for candidate in (shown, {**shown, **written}):  # The second is for validators that rewrite their own results.
        with suppress(ValidationError):
            arguments: dict[str, Any] = as_dict(tool.parameters.validate_json(json.dumps(candidate)))
            if as_plain(arguments) == shown:
                return arguments
    return None


def spelled(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
