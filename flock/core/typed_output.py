"""`run(output=MyModel)`: the class is filled from the run's state, and checked beforehand."""

from __future__ import annotations

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from flock.engine.declare.field import MISSING
from flock.engine.declare.signature import Signature
from flock.errors import OutputError, explain
from flock.results import Result, require_answer

Output = TypeVar("Output", bound=BaseModel)


def fill_output(output: type[Output], result: Result) -> Output:
    run = result.run
    require_answer(run)
    named = {f"{step.agent}.{name}": value for step in run.steps for name, value in step.outputs.items()}
    values: dict[str, Any] = {}
    for name, field in Signature.of(output).fields.items():
        value = run.state.get(name, named.get(name, None if field.nullable and not field.optional else MISSING))
        if value is not MISSING:
            values[name] = value
    try:
        return output.model_validate(values)
    except ValidationError as error:
        failure = OutputError(f"The run's state does not fill {output.__name__}: {explain(error)}")
        failure.run = run
        raise failure from None
