"""The fixed words of Dria's format."""

from enum import StrEnum, auto


class Operator(StrEnum):
    """What a task does."""

    GENERATION = auto()
    FUNCTION_CALLING = auto()
    FUNCTION_CALLING_RAW = auto()
    SEARCH = auto()
    SAMPLE = auto()
    CHECK = auto()
    END = auto()


class InputValueType(StrEnum):
    """Where in memory an input is read from."""

    INPUT = auto()
    READ = auto()
    POP = auto()
    PEEK = auto()
    GET_ALL = auto()
    SIZE = auto()
    STRING = auto()
    SEARCH = auto()


class OutputType(StrEnum):
    """How an output is written to memory."""

    WRITE = auto()
    INSERT = auto()
    PUSH = auto()


class Expression(StrEnum):
    """How a condition compares."""

    EQUAL = "Equal"
    NOT_EQUAL = "NotEqual"
    CONTAINS = "Contains"
    NOT_CONTAINS = "NotContains"
    GREATER_THAN = "GreaterThan"
    LESS_THAN = "LessThan"
    GREATER_THAN_OR_EQUAL = "GreaterThanOrEqual"
    LESS_THAN_OR_EQUAL = "LessThanOrEqual"
    HAVE_SIMILAR = "HaveSimilar"


class PostProcessType(StrEnum):
    """How returned text is changed."""

    REPLACE = auto()
    APPEND = auto()
    PREPEND = auto()
    TRIM = auto()
    TRIM_START = auto()
    TRIM_END = auto()
    TO_LOWER = auto()
    TO_UPPER = auto()


class ToolMode(StrEnum):
    CUSTOM = auto()
    HTTP_REQUEST = auto()


class HttpMethod(StrEnum):
    """The method of an HTTP tool."""

    GET = "GET"
    POST = "POST"
    PUT = "PUT"
    DELETE = "DELETE"
    PATCH = "PATCH"


class ModelProvider(StrEnum):
    """A provider that Dria names."""

    OLLAMA = auto()
    OPENAI = auto()


class Model(StrEnum):
    """Dria's own list. `run` takes these too, besides any model of Flock's."""

    NOUS_THETA = "finalend/hermes-3-llama-3.1:8b-q8_0"
    PHI3_MEDIUM = "phi3:14b-medium-4k-instruct-q4_1"
    PHI3_MEDIUM_128K = "phi3:14b-medium-128k-instruct-q4_1"
    PHI3_5_MINI = "phi3.5:3.8b"
    PHI3_5_MINI_FP16 = "phi3.5:3.8b-mini-instruct-fp16"
    GEMMA2_9B = "gemma2:9b-instruct-q8_0"
    LLAMA3_1_8B = "llama3.1:latest"
    LLAMA3_1_8BQ8 = "llama3.1:8b-instruct-q8_0"
    GPT3_5_TURBO = "gpt-3.5-turbo"
    GPT4_TURBO = "gpt-4-turbo"
    GPT4O = "gpt-4o"
    GPT4O_MINI = "gpt-4o-mini"
