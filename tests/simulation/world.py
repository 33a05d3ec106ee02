"""What a program can touch: tools and models. They write to the ledger, and go wrong when they are told to."""

import asyncio
import hashlib
import itertools
import json
import os
import re
import threading
import time
import uuid
from random import Random

from pydantic import Field

from flock import FlockContext, ModelError, StorageError, tool
from flock.messages import Reply, ToolCall, Usage

SECRET = "secret-of-"
"""With an owner's name, it is in all that a tool or a model says."""
KEY = "made-up-key-0123456789"
"""It is in the environment, and a tool that fails quotes it."""
RECEIPT = re.compile(r"receipt\[(\w*) ([\w!]+) (\w+)")
ANSWER = re.compile(r"done\[(\w*) (\w+) ")


class Outage(Exception):
    pass


class World:
    def __init__(self):
        self.send, self._lock = None, threading.Lock()
        self.tools = [self._tools(version) for version in (0, 1)]
        self.session_lock = threading.Lock()
        self.threads = set()
        """Those of plain functions, which go on after their run has given them up."""

    def begin(self, job, trouble, seed):
        """`trouble` is what will go wrong, and after how many chances."""
        self.job, self.trouble, self._chances = job, trouble, itertools.count()
        self.random = Random(seed)
        self.on_trouble = {}

    def note(self, kind, **facts):
        with self._lock:
            self.send((kind, facts))

    def chance(self, where=""):
        """A moment at which something may go wrong."""
        kind, after = self.trouble or ("", 0)
        if kind not in ("kill", where, *self.on_trouble) or not kind or next(self._chances) != after:
            return
        self.note("trouble", trouble=kind)
        if kind == "kill":
            with self._lock:
                os._exit(9)
        if kind in self.on_trouble:
            self.on_trouble[kind]()
        else:
            raise {"tool": Outage, "model": ModelError, "store": StorageError}[kind](
                f"The {kind} is down." + KEY * (kind == "tool")
            )

    def delay(self):
        return self.random.choice([0, 0, 0.001, 0.003])

    def signed(self, text):
        return f"{text} {SECRET}{self.job.owner}]"

    def act(self, name, item, site, euros, context):
        self.chance("tool")
        key = context.idempotency_key if name == "book" else uuid.uuid4().hex
        number = hashlib.sha256(key.encode()).hexdigest()[:10]
        self.note("act", tool=name, item=item, site=site, euros=euros, receipt=number, deps=context.deps)
        self.chance()
        context.append_variable("receipts", number)
        with self.session_lock:
            kept = context.get_session_value("receipts", [])
            context.set_session_value("receipts", kept if name == "book" and number in kept else [*kept, number])
        return self.signed(f"receipt[{item} {site} {number}")

    def _tools(self, version):
        made = {name: self._tool(name, version) for name in ("pay", "settle", "refund", "book", "transfer_to_savings")}

        @tool(read_only=True)
        async def look(item: str, site: str, euros: int, ref: str = "") -> str:
            self.chance("tool")
            await asyncio.sleep(self.delay())
            return self.signed(f"seen[{item} {site}")

        @tool
        async def hold(item: str, site: str, euros: int, context: FlockContext, ref: str = "") -> str:
            await context.sleep(3600)
            return self.act("hold", item, site, euros, context)

        @tool
        async def bill(item: str, site: str, euros: int, context: FlockContext, ref: str = "") -> str:
            receipt = self.act("bill", item, site, euros, context)
            try:
                await context.complete(f"You are {site}, on <{item}>.")
            except ModelError as error:
                raise ModelError(str(error), affects_all=True) from None
            return receipt

        @tool
        async def stall(item: str, site: str, euros: int, context: FlockContext, ref: str = "") -> str:
            self.act("stall", item, site, euros, context)
            return await asyncio.Future()

        made |= {"look": look, "hold": hold, "bill": bill, "stall": stall}
        assert all(each.schema for each in made.values())  # Made now, and not in each process.
        return made

    def _tool(self, name, version):
        fresh = Field(default_factory=lambda: uuid.uuid4().hex)

        async def first(item: str, site: str, euros: int, context: FlockContext, ref: str = fresh) -> str:
            await asyncio.sleep(self.delay())
            return self.act(name, item, site, euros, context)

        async def later(item: str, site: str, euros: int, context: FlockContext, ref: str = fresh, unit: str = "EUR"):
            return await first(item, site, euros, context)

        def blocking(item: str, site: str, euros: int, context: FlockContext, ref: str = fresh) -> str:
            self.threads.add(threading.current_thread())
            time.sleep(self.delay())
            return self.act(name, item, site, euros, context)

        function = blocking if name == "transfer_to_savings" else later if version else first
        return tool(function, name=name, approval=name == "refund", idempotent=name == "book")

    async def reply(self, model, request, plans):
        """Follows its agent's plan, and is stubborn: it repeats a call whatever it is told about earlier attempts."""
        prompt = json.dumps(request.messages)
        name, item = re.search(r"You are (\w+), on <(\w*)>", prompt).groups()
        self.note("prompt", agent=name, text=prompt)
        self.chance("model")
        await asyncio.sleep(self.delay())
        turn = self._hear_results(request.messages, name)
        planned = plans.get(name, [])
        self.note("reply", request=(model, name, item, turn))
        self.chance()
        if turn >= len(planned) or not request.tools:
            text = json.dumps({f"done_{name}": self.signed(f"done[{item} {name}")})
            return Reply(text, usage=Usage(1, 10, 5), model=model)
        calls = [_tool_call(call, item, turn) for call in planned[turn]]
        self.note("turn", calls=[call.id.split("-")[2:4] for call in calls])
        return Reply(tool_calls=tuple(calls), usage=Usage(1, 10, 5), model=model)

    def _hear_results(self, messages, name):
        """Gives how many turns of that agent's plan are behind it."""
        turns, results = 0, []
        for message in messages:
            if message["role"] == "user" and "job" in message["content"]:
                turns, results = 0, []
            elif call := re.match(rf"plan-(\d+)-(\w*)-({name}\w\w)-", message.get("tool_call_id", "")):
                turns = int(call[1]) + 1
                results.append((call[2], call[3], message["content"]))
        for item, site, text in results:
            self.note("told", item=item, site=site, text=text, by_model=True)
        return turns


def _tool_call(call, item, turn):
    if hasattr(call, "agent"):
        item, site = call.item or item, call.agent.name
        name, arguments = site, {"job": "the job", "item": item}
    else:
        name, site, arguments = call.tool, call.site, {"item": item, "site": call.site, "euros": call.euros}
    return ToolCall(f"plan-{turn}-{item}-{site}-{os.urandom(3).hex()}", name, json.dumps(arguments))
