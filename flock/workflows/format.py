"""A workflow as data, in the shape of Dria's JSON files. Older shapes are read into today's."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    SerializerFunctionWrapHandler,
    Tag,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from flock.common.files import write_text
from flock.common.values import without_none
from flock.errors import WiringError
from flock.models.routes import is_http_url
from flock.workflows.enums import (
    Expression,
    HttpMethod,
    InputValueType,
    Operator,
    OutputType,
    PostProcessType,
    ToolMode,
)
from flock.workflows.portable import portable
from flock.workflows.schemas import read_schema, write_schema
from flock.workflows.text import as_items, as_number

RESULT = "__result"
INPUT = "__input"
UNION_TAGS = ("one reference", "several references")
ToolName = Literal["ALL", "browserless", "jina", "serper", "duckduckgo", "stock", "scraper"]


class Part(BaseModel):
    # With `from_attributes`, the objects of Dria's own package can stand in for ours.
    model_config = ConfigDict(from_attributes=True, serialize_by_alias=True, hide_input_in_errors=True)


class InputValue(Part):
    """A reference to memory."""

    type: InputValueType
    key: str
    index: NonNegativeInt | None = None
    or_text: bool | None = None
    """Flock's addition, for a saved `Search`: if memory lacks the key, the key's own text is the value."""


class Input(Part):
    """A value that a task reads."""

    name: str
    value: InputValue
    required: bool


class Output(Part):
    """Where a task's result is written."""

    type: OutputType
    key: str
    value: str


class MessageInput(Part):
    """One message of a task's prompt."""

    role: str
    content: str


class StoreSearch(Part):
    """Flock's addition to a `search` task: it searches what was inserted, whatever its query looks like."""

    n_results: PositiveInt = 3
    required: bool = False
    """Whether the task fails if nothing is found."""


class Task(Part):
    """One step of a workflow."""

    id: Annotated[str, Field(min_length=1)]
    name: str = "Task"
    description: str = "Task Description"
    messages: list[MessageInput]
    output_schema: Annotated[Any, PlainValidator(read_schema), PlainSerializer(write_schema)] = Field(
        None, alias="schema"
    )
    inputs: list[Input] = []
    operator: Operator
    outputs: list[Output] = []
    store_search: StoreSearch | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_old_shape(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = without_none(data)
        if "messages" not in data and "prompt" in data:
            if not isinstance(data["prompt"], str):
                raise ValueError("its `prompt` must be a string")
            data["messages"] = [{"role": "user", "content": data["prompt"]}]
        return {"messages": [], **data} if data.get("operator") in ("end", "check") else data

    @model_validator(mode="after")
    def _has_what_its_operator_needs(self) -> Self:
        if not self.messages and self.operator not in (Operator.END, Operator.CHECK):
            raise ValueError("its `messages` are empty")
        if self.operator is Operator.CHECK and not {"__output", "__expected"} <= {i.name for i in self.inputs}:
            raise ValueError("a check needs `inputs` named __output and __expected")
        return self


class Condition(Part):
    """What decides whether an edge is taken."""

    input: InputValue
    expression: Expression
    expected: str
    target_if_not: str

    @field_validator("expected")
    @classmethod
    def _is_comparable(cls, expected: str, info: ValidationInfo) -> str:
        expression = info.data.get("expression", "")
        if expression.startswith(("Greater", "Less")) and as_number(expected) is None:
            raise ValueError(f"{expression} needs a number")
        return expected


class Edge(Part):
    """The way from one task to the next."""

    source: str
    target: str
    condition: Condition | None = None
    fallback: str | None = None
    """Where the run goes if the source task fails."""


class TaskPostProcess(Part):
    """A change to the text that a workflow returns."""

    process_type: PostProcessType
    lhs: str | None = None
    rhs: str | None = None


class TaskOutput(Part):
    """The workflow's return value."""

    input: Annotated[
        Annotated[InputValue, Tag(UNION_TAGS[0])] | Annotated[list[InputValue], Tag(UNION_TAGS[1])],
        Discriminator(lambda given: UNION_TAGS[isinstance(given, list)]),
    ]
    to_json: bool | None = None
    post_process: list[TaskPostProcess] | None = None

    @property
    def references(self) -> list[InputValue]:
        return self.input if isinstance(self.input, list) else [self.input]


def _web_address(url: str) -> str:
    if not is_http_url(url):
        raise ValueError("it must start with http:// or https://")
    return url


class CustomToolTemplate(Part):
    """A tool as a workflow file describes it."""

    name: Annotated[str, Field(min_length=1)]
    description: str
    mode: ToolMode
    parameters: dict[str, Any] | None = None
    url: Annotated[str, AfterValidator(_web_address)] | None = Field(None, repr=False)
    method: HttpMethod | None = None
    headers: dict[str, str] | None = Field(None, repr=False)
    body: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, data: Any) -> Any:
        """Until a workflow is built, Dria's package keeps the mode's fields in an object of their own."""
        return data | data["mode_template"] if isinstance(data, dict) and data.get("mode_template") else data

    @model_validator(mode="after")
    def _has_what_its_mode_needs(self) -> Self:
        for key in ("parameters",) if self.mode is ToolMode.CUSTOM else ("url", "method"):
            if getattr(self, key) is None:
                raise ValueError(f"a tool of mode {self.mode} needs `{key}`")
        return self


class Config(Part):
    """A workflow's limits and tools."""

    max_steps: NonNegativeInt
    max_time: NonNegativeInt
    """In seconds."""
    tools: list[ToolName] = []
    custom_tools: list[CustomToolTemplate] | None = None
    max_tokens: NonNegativeInt | None = None
    """For each model call."""

    @model_validator(mode="before")
    @classmethod
    def _read_old_shape(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = without_none(data)
        old = data.get("custom_tool")
        if isinstance(old, dict) and old.get("name") and "custom_tools" not in data:  # No name: a blank form.
            data["custom_tools"] = [{"mode": "http_request", **old}]
        return data


def _memory_value(value: Any) -> str | list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str | dict) for item in items):
        raise ValueError("a value in memory is a string, an object or a list of those; put a number in quotes")
    return as_items(value)


class Workflow(Part):
    """A Dria workflow: tasks, the edges between them, and what it returns."""

    config: Config
    external_memory: dict[str, Annotated[str | list[str], PlainValidator(_memory_value)]] | None = None
    tasks: list[Task]
    steps: list[Edge]
    return_value: TaskOutput | None = None
    """Without one, the last task's result is returned."""

    def __init__(self, /, config: Config | None = None, **parts: Any) -> None:
        parts["config"] = self.default_config() if config is None else config
        super().__init__(**{"external_memory": {}, "tasks": [], "steps": [], **parts})

    @staticmethod
    def default_config() -> Config:
        return Config(max_steps=50, max_time=200, tools=["ALL"])

    def add_task(self, task: Task) -> None:
        """Add a task."""
        self.tasks.append(task)

    def add_step(
        self, source: str, target: str, condition: Condition | None = None, fallback: str | None = None
    ) -> None:
        """Add an edge."""
        self.steps.append(Edge(source=source, target=target, condition=condition, fallback=fallback))

    def references(self) -> Iterator[InputValue]:
        """Every place where it reads memory."""
        yield from (given.value for task in self.tasks for given in task.inputs)
        yield from self._references_outside_tasks()

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data that Dria's own validator accepts."""
        if any(reference.type is InputValueType.SEARCH for reference in self._references_outside_tasks()):
            fix = "Write the result of a search_step to a key, and read that."
            raise WiringError(f"A file cannot hold a Search in a condition or a return value. {fix}")
        return self.model_dump(mode="json", exclude_none=True)

    def save(self, file_path: str | os.PathLike[str]) -> None:
        """Write it to a JSON file."""
        write_text(file_path, json.dumps(self.to_dict(), indent=2), WiringError)

    def _references_outside_tasks(self) -> Iterator[InputValue]:
        yield from (step.condition.input for step in self.steps if step.condition)
        yield from self.return_value.references if self.return_value else ()

    @model_serializer(mode="wrap")
    def _as_dria_writes_it(self, serialize: SerializerFunctionWrapHandler) -> Any:
        return portable(serialize(self))
