"""Whether a recorded run still fits its flock, and where it can be forked."""

from __future__ import annotations

from functools import lru_cache

from pydantic import ValidationError

from flock.engine.declare.definition import Definition
from flock.engine.declare.signature import Signature
from flock.errors import JournalError, explain, nearest
from flock.journal.codec import Decoder
from flock.journal.history import ENDED, History


def require_fit(history: History, definition: Definition, decoder: Decoder, steps: int | None = None) -> None:
    run_id, agents = history.row.id, definition.agents
    for address, body in history.top_steps[:steps]:
        for name in (body["agent"], body["to"].get("next_agent") if "outcome" not in body["to"] else None):
            if name and name not in agents:
                raise changed(run_id, f"step {address} involves {name!r}, which is gone. {nearest(name, agents)}")
        agent, outputs = agents[body["agent"]], decoder.fields(body["out"])
        if "error" in body or body["to"].get("decided_by") == "transfer":
            continue
        try:
            _types_only(agent.output_signature, tuple(body.get("updated", ()))).validate(outputs)
        except ValidationError as error:
            what = f"the outputs of {agent.name!r} have changed since step {address}: {explain(error)}."
            raise changed(run_id, what) from None


@lru_cache(maxsize=1024)
def _types_only(signature: Signature, updated: tuple[str, ...]) -> Signature:
    """Without a class's own validators, which have had their say, and the outputs that a router replaced."""
    return Signature(field for name, field in signature.fields.items() if name not in updated)


def changed(run_id: str, what: str) -> JournalError:
    return JournalError(f"Run {run_id} no longer fits this flock: {what} Restore it, or fork from an earlier step.")


def step_index(history: History, step: int | str) -> int:
    """A run that has not ended can also be forked at the step that it was about to take."""
    steps = history.top_steps
    path = [body["agent"] for _, body in steps]
    if history.row.status not in ENDED and (
        upcoming := steps[-1][1]["to"].get("next_agent") if steps else history.row.start
    ):
        path.append(upcoming)
    if isinstance(step, str):
        if path.count(step) != 1:
            at = [index for index, agent in enumerate(path) if agent == step]
            hint = f"Give one of the step numbers {at[:20]}." if at else nearest(step, dict.fromkeys(path))
            raise JournalError(f"{step!r} ran {len(at)} times in run {history.row.id}. {hint}")
        return path.index(step)
    if not -len(path) <= step < len(path):
        raise JournalError(f"Run {history.row.id} has steps 0 to {len(path) - 1}, not {step}.")
    return step % len(path)
