"""A workflow's return value."""

from __future__ import annotations

from functools import reduce

from flock.workflows.enums import PostProcessType
from flock.workflows.format import TaskOutput, TaskPostProcess
from flock.workflows.memory import Memory
from flock.workflows.text import Value, compact_json, render

RETURN_VALUE = "return_value"


async def return_value(returned: TaskOutput, memory: Memory) -> str:
    value: Value
    if isinstance(returned.input, list):
        value = [render(await memory.resolve(reference)) for reference in returned.input]
    else:
        value = await memory.resolve(returned.input)
    if returned.to_json and isinstance(value, list):
        return compact_json(value)
    return reduce(_process, returned.post_process or (), render(value))


def _process(text: str, step: TaskPostProcess) -> str:
    match step.process_type:
        case PostProcessType.REPLACE:
            return text if step.lhs is None or step.rhs is None else text.replace(step.lhs, step.rhs)
        case PostProcessType.APPEND:
            return text + (step.rhs or "")
        case PostProcessType.PREPEND:
            return (step.lhs or "") + text
        case PostProcessType.TRIM:
            return text.strip()
        case PostProcessType.TRIM_START:
            return text.lstrip()
        case PostProcessType.TRIM_END:
            return text.rstrip()
        case PostProcessType.TO_LOWER:
            return text.lower()
        case PostProcessType.TO_UPPER:
            return text.upper()
