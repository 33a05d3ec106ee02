"""Finding the calls of runs that 0.1 or 0.2 began. Those recorded no call as such, so each goes by what lies at it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from flock.address import INSIDE_MODEL, Address
from flock.engine.llm.model_call import asks_only_the_model
from flock.engine.run.identity import Call
from flock.engine.run.makers import Maker
from flock.journal.format.codec import Encoder, any_digest, digest
from flock.journal.format.encoding import read_effect, without_files
from flock.journal.format.records import ModelRecord, QuestionRecord, Record, ToolRecord
from flock.messages import text_of

if TYPE_CHECKING:
    from flock.journal.read.calls import CallIndex


class OlderCalls:
    """One resume's search among them. `claimed` are the addresses that it has taken."""

    def __init__(self, index: CallIndex, claimed: set[Address]) -> None:
        self._index = index
        self._claimed = claimed
        self._shares_count = index.row.has_shared_count
        self._free: dict[tuple[str, int], list[Address]] = {}
        self._inner: set[Address] = set()
        self._counts: dict[str, int] = {}
        self._nests: dict[str, Address] = {}
        self.has_new_reply: set[str] = set()
        """Steps whose model is asked again: 0.1 recorded no reply that came from its cache."""

    def counted(self, maker: Maker, address: Address, *, knows_places: bool = True) -> Address:
        """In 0.1 a step's agent, modules and router shared one count, and a cached agent's calls had one place."""
        active = maker.active
        step = active.address
        if not self._shares_count or active.whole or maker.base != step or (maker.name and knows_places):
            return address
        count = self._counts.get(step, 0)
        local = address.rpartition("/")[2]
        if not maker.name and active.scope.run.cache and (active.agent.pure or asks_only_the_model(active.agent)):
            self._counts[step] = count + (step not in self._nests)
            return self._nests.setdefault(step, step.child(count)).child(local)
        if not (maker.name or local.isdigit()):
            return address
        self._counts[step] = count + 1
        return step.child(count)

    def find(self, maker: Maker, call: Call, address: Address, only_there: bool) -> Address | None:
        """A place whose records are surely of this call; or else its own, if nothing there says otherwise."""
        if call.kind == "model" and call.name:
            return self._inner_call(call, address)
        is_free = self._index.is_taken(address) and address not in self._claimed and address not in self._index.calls
        there = self._is_at(maker, call, address) if is_free else False
        others = () if there or only_there else self._candidates(maker, call, address)
        found = next((at for at in others if self._is_at(maker, call, at)), None if there is False else address)
        if found and maker.name and found.parent == maker.home and found.rpartition("/")[2].isdigit():
            self._counts[maker.home] = found.number + 1
        return found

    def is_inner(self, address: Address, *, is_composite: bool) -> bool:
        """Whether the reply there is one of a composite model's calls, which stood where its final reply does now."""
        index = self._index
        has_more = index.is_taken(address.child(INSIDE_MODEL)) or (is_composite and f"{address}~1" in index.effects)
        return has_more and (is_composite or address not in self._inner)

    def _inner_call(self, call: Call, address: Address) -> Address | None:
        for record in self._index.at.get(address.parent.parent.base, ()):
            is_free = isinstance(record, ModelRecord) and not record.is_final and record.address not in self._inner
            if is_free and self._has_messages(record, call.request[1]) and record.name == call.name:  # type: ignore[attr-defined]
                self._inner.add(record.address)
                return record.address
        return None

    def _candidates(self, maker: Maker, call: Call, address: Address) -> list[Address]:
        """A tool call may stand in any turn. Any other is beside its own address."""
        under, depth = (maker.home, 2 + self._shares_count) if call.kind == "tool" else (address.parent, 1)
        known = self._free.get((under, depth))
        unclaimed = (at for at in (self._inside(under, depth) if known is None else known) if at not in self._claimed)
        free = self._free[under, depth] = [at for at in unclaimed if at not in self._index.calls]
        return [at for at in free if self._shares_count or at.maker_in(maker.home) == maker.name]

    def _inside(self, address: Address, depth: int) -> Iterator[Address]:
        for inner in self._index.inside.get(address, ()) if depth else ():
            yield inner
            yield from self._inside(inner, depth - 1)

    def _is_at(self, maker: Maker, call: Call, address: Address) -> bool | None:
        """None if the records there do not say."""
        if call.kind == "agent":
            return self._is_called_at(maker, call, address)
        for record in self._index.at.get(address, ()):
            if isinstance(record, ToolRecord) and call.key_for:
                has_same_key = record.older_key == any_digest([call.name, call.request])
                return has_same_key or (
                    record.name == call.name and call.key_for(self._read(record).request) == call.key
                )
            if isinstance(record, QuestionRecord):
                return self._asks(record, call) if maker.home not in self.has_new_reply else False
            if isinstance(record, ModelRecord):
                if call.kind != "model":
                    return False
                text, messages = call.request or (None, None)
                if record.older_key:
                    return record.older_key == any_digest(text)
                return self._has_messages(record, messages) or (False if self._shares_count and messages else None)
        return None

    def _asks(self, record: QuestionRecord, call: Call) -> bool | None:
        asked = self._index.question_at(record.address)
        if asked.tool:
            return asked.tool == call.name and bool(call.key_for) and (call.key_for(asked.inputs) == call.key or None)  # type: ignore[misc]
        now = call.request
        is_same = call.kind == "question" and (asked.question, asked.schema) == (now.question, now.schema)
        return is_same and record.inputs == Encoder(None).shown(now.inputs)

    def _is_called_at(self, maker: Maker, call: Call, address: Address) -> bool | None:
        """An unfinished call did not say what it was given. Its first prompt or question has those values, though."""
        index = self._index
        first = address.child(0)
        if step := index.steps.get(first):
            return step.agent == call.name and step.record.call in (None, digest(Encoder(None).shown(call.request)))
        if address.rpartition("/")[2].startswith(any_digest([call.name, *call.request.items()])[:12]):
            return True
        if any(isinstance(record, ModelRecord | ToolRecord | QuestionRecord) for record in index.at.get(address, ())):
            return False
        # Its agent's own calls, and the tool calls of their turns.
        own = [r for r in index.under.get(first, ()) if first in (r.address.parent, r.address.parent.parent)]
        if any(isinstance(record, QuestionRecord) and record.agent != call.name for record in own):
            return False
        shown = next(
            (self._shown_in(r) for r in own if r.address.parent == first and not r.address.maker_in(first)), ""
        )
        values = [str(value) for value in call.request.values() if isinstance(value, str | int)]
        is_changed_by_hooks = maker.active.has_model_hooks
        if not (shown and values):
            return None
        is_by_model = any(isinstance(record, ModelRecord) and not record.older_key for record in own)
        return all(value in shown for value in values) or (False if is_by_model and not is_changed_by_hooks else None)

    def _shown_in(self, record: Record) -> str:
        if isinstance(record, ModelRecord):
            return "\n".join(map(text_of, self._read(record).request.messages))
        if isinstance(record, QuestionRecord):
            asked = self._index.question_at(record.address)
            return "\n".join(map(str, asked.inputs.values()))
        return ""

    def _has_messages(self, record: Any, messages: Sequence[Any] | None) -> bool:
        return bool(messages and self._read(record).request.messages == list(map(without_files, messages)))

    def _read(self, record: Any) -> Any:
        return read_effect(record, self._index.decoder.lenient)
