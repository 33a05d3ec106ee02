"""Why a request is turned down, in terms that HTTP and MCP can both pass on."""

from __future__ import annotations

from collections.abc import Sequence

from typing_extensions import TypedDict

from flock.common.redaction import redact
from flock.errors import FlockError


class Fault(TypedDict):
    loc: list[str | int]
    msg: str
    type: str


class Refusal(FlockError):
    def __init__(self, status: int, message: str, code: str | None = None, *, is_inner: bool = False) -> None:
        super().__init__(redact(message, ()))
        self.status = status
        self.code = code
        self.is_inner = is_inner
        """True if it quotes an error, which may hold what is not meant for a customer."""
        self.detail: object = str(self)


class Invalid(Refusal):
    """Its detail has the shape of FastAPI's own 422."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(422, "; ".join(f"{'.'.join(map(str, f['loc'][1:])) or 'input'}: {f['msg']}" for f in faults))
        self.detail = [{**fault, "msg": redact(fault["msg"], ())} for fault in faults]


def fault(message: str, *where: str | int, kind: str = "value_error") -> Fault:
    return {"loc": ["body", *where], "msg": message, "type": kind}
