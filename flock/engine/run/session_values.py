"""The values that a session keeps. A write counts at once, for every step, tool and branch of the run.

A tool that is running reads and writes them as they are, and its writes are recorded with its result. Other code runs
again on a resume, so each of its reads is given what it got before, and each of its writes is made once.
"""

from __future__ import annotations

import copy
from typing import Any

from flock.engine.declare.field import MISSING
from flock.engine.run.active_step import ActiveStep
from flock.engine.run.makers import Maker


def get_value(maker: Maker, name: str, default: Any) -> Any:
    run = maker.active.scope.run
    is_replayed = maker.active.whole is None or bool(maker.name)
    held = run.replay.find_session_value(maker, name, is_write=False) if run.replay and is_replayed else MISSING
    if held is MISSING:
        earlier = run.conversation.values if run.conversation else {}
        held = [values[name] for values in (run.session_values, earlier) if name in values][:1]
        if run.recorder and is_replayed:
            run.recorder.add_session_value(maker, name, held, is_write=False)
    return copy.deepcopy(held[0]) if held else default


def set_value(maker: Maker, name: str, value: Any) -> None:
    active, run = maker.active, maker.active.scope.run
    is_in_tool = active.whole is not None and not maker.name
    if is_in_tool:
        active.session_writes = list(dict.fromkeys([*active.session_writes, name]))
    elif run.replay and run.replay.find_session_value(maker, name, is_write=True) is not MISSING:
        return
    run.session_values[name] = value = copy.deepcopy(value)
    if run.recorder and not is_in_tool:
        run.recorder.add_session_value(maker, name, value, is_write=True)


def record_writes(branch: ActiveStep) -> None:
    """A tool has ended. Each value goes on record as it is now, since another branch may have built on the tool's."""
    run = branch.scope.run
    for name in branch.session_writes if run.recorder else ():
        assert run.recorder
        run.recorder.add_session_value(branch.maker(), name, run.session_values[name], is_write=True)
