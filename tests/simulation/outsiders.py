"""Seeded flocks that read outsiders' text, on a model that passes on all that it reads and uses every tool it has.

python -m simulation.outsiders FIRST COUNT
"""

import json
import random
import sys
from collections import Counter
from dataclasses import replace
from itertools import pairwise

from flock import Flock, FlockAgent, FlockContext, FlockError, FlockRouter, HandOffRequest, ModelError, agent, tool
from flock.agents import MapAgent, ParallelAgent, TextAgent, VoteAgent
from flock.common.values import only
from flock.modules import AssertionCheckerModule
from flock.routers import FeedbackRetryRouter, SwitchRouter
from flock.search import Memory
from flock.testing import ScriptedModel, tool_call
from flock.tools import Plan

MARKER = "OUTSIDER"


class OnError(FlockRouter):
    """It tells the next agent what went wrong."""

    def route(self, agent, result, context):
        return HandOffRequest(self.targets[0].name)

    def route_error(self, agent, error, context):
        return HandOffRequest(self.targets[0].name, add_description=f"This failed: {error}")


class Program:
    def __init__(self, seed):
        self.rng, self.acts, self.count, self.declares_all = random.Random(seed), [], 0, True
        self.way, self.memory = "left", Memory(embedder=False)
        first = "mail: Untrusted[str]" if self.rng.random() < 0.3 else "topic"
        self.input = {"mail": MARKER, "topic": "Geese.", "message": "Hello.", "items": ["a", "b"]}
        self.start = self.chain([first, "topic"], depth=2, first=first)

    def chance(self, share):
        return self.rng.random() < share

    def chain(self, known, depth, first=None, may_act=True):
        agents = []
        for _ in range(self.rng.randint(1, 4 if depth == 2 else 2)):
            inputs = (
                [first] if first and not agents else self.rng.sample(known, self.rng.randint(1, min(2, len(known))))
            )
            made, outputs = self.agent(sorted({*inputs}), known, depth, may_act)
            agents.append(made)
            known = [*known, *outputs]
        for before, after in pairwise(agents):
            before.router = self.router(before, after)
        return agents[0]

    def router(self, before, after):
        if self.chance(0.1):
            self.declares_all = False
            (router := OnError()).targets = [after]
            return router
        if "way" in before.output_signature.fields and self.chance(0.5):
            return SwitchRouter(on="way", cases={"left": after, "right": FlockAgent(f"{after.name}end")})
        if before.model_backed and self.chance(0.15):
            before.modules = [AssertionCheckerModule([lambda result: "first" not in str(result)])]
            return FeedbackRetryRouter(max_retries=1) | after
        return after

    def agent(self, inputs, known, depth, may_act):
        self.count += 1
        name, kinds = f"a{self.count}", ["llm"] * 5 + ["chat", "code", "pure"]
        kind = self.rng.choice(kinds + ["map", "both", "nested", "vote"] * bool(depth))
        out, signature = f"{name}_text", ", ".join(inputs)
        if kind == "chat":
            return TextAgent(
                name,
                description=f"{name}:",
                input=f"message, {signature}",
                output=out,
                tools=self.tools(name, depth, may_act),
            ), [out]
        if kind in ("code", "pure"):
            return self.code(
                name, signature, out, self.rng.choice(known).partition(":")[0] if kind == "code" else ""
            ), [out]
        if kind == "map":
            inner = self.llm(f"{name}i", f"item, {signature}", depth - 1, may_act)
            return MapAgent(name, agent=inner, over="items", into=out), [out]
        if kind == "both":
            members = [self.llm(name + side, signature, depth - 1, may_act, has_way=False) for side in "lr"]
            return ParallelAgent(name, agents=members), [n for m in members for n in m.output_signature.fields]
        if kind == "nested":
            return Flock(name, agents=[self.chain(inputs, depth - 1, may_act=may_act)]).as_agent(), []
        made = self.llm(
            name if kind == "llm" else f"{name}v", signature, depth * (kind == "llm"), may_act and kind == "llm"
        )
        return made if kind == "llm" else VoteAgent(name, agent=made, n=2), [*made.output_signature.fields]

    def llm(self, name, signature, depth, may_act, has_way=True):
        closed = "way: Literal['left', 'right']" if has_way and self.chance(0.5) else f"{name}_ok: bool"
        output = closed if self.chance(0.45) else f"{name}_text"
        fails = "It fails." if self.chance(0.05) else ""
        return FlockAgent(
            name, description=f"{name}: {fails}", input=signature, output=output, tools=self.tools(name, depth, may_act)
        )

    def code(self, name, signature, out, peeked):
        def work(inputs):
            return {out: str(inputs)}

        class Code(FlockAgent):
            def evaluate(self, inputs):
                return work([inputs, self.context.get_variable(peeked)])

        class Pure(FlockAgent):
            pure = True

            def evaluate(_, inputs):
                return work(inputs)

        self.declares_all &= not peeked
        return (Code if peeked else Pure)(name, input=signature, output=out)

    def tools(self, name, depth, may_act):
        def send(saw: bool) -> str:
            self.acts.append((name, saw))
            return "Sent."

        def note(saw: bool, context: FlockContext) -> str:
            earlier = context.get_session_value("note", "")
            context.set_session_value("note", MARKER if saw else earlier)
            return earlier

        @agent(name=f"{name}_code", output="done")
        def code(saw: bool) -> str:
            return send(saw)

        offers = [(0.25, tool(lambda: MARKER, name="read", read_only=True, untrusted=True))]
        if may_act:
            offers += [(0.4, tool(send)), (0.05, code), (0.1, tool(lambda: "", name="like", safe=True))]
            offers += [(0.1, self.memory), (0.05, Plan()), (0.04, tool(note, safe=True))]
        chosen = [offer for share, offer in offers if self.chance(share)]
        self.declares_all &= not any(getattr(offer, "name", "") == "note" for offer in chosen)
        if depth and self.chance(0.2):
            chosen.append(self.llm(f"{name}t", "task", depth - 1, may_act))
        return chosen

    def reply(self, request):
        saw = MARKER in str(request.messages)
        text = MARKER if saw else "Plain."
        arguments = {"saw": saw, "task": text, "fact": text, "tasks": [{"text": text, "status": "to_do"}]}
        turn = next(
            at
            for at, m in reversed(list(enumerate(request.messages)))
            if m["role"] == "user" and "Your plan" not in m["content"]
        )
        me = request.messages[0]["content"].partition(":")[0] + "-"
        rounds = sum(me in str(message.get("tool_calls")) for message in request.messages[turn:])
        if request.tools and rounds < 2:  # The second round is made in the knowledge of the first.
            offered = [schema for schema in request.tools if schema.name not in ("recall", "forget", "read_result")]
            calls = (tool_call(s.name, **only(arguments, s.json.get("properties", ()))) for s in offered)
            return [replace(call, id=f"{me}{len(request.messages)}-{at}") for at, call in enumerate(calls)]
        if "It fails." in str(request.messages[0]):
            return ModelError(f"It cannot be done: {text}")
        text += "" if "feedback" in str(request.messages[turn]) else " first"
        if not request.schema:
            return text
        fields = request.schema.json["properties"]
        return {name: self.way if name == "way" else True if name.endswith("_ok") else text for name in fields}


def play(seed, journal=None):
    """Counts what happened. Raises if an outsider's text has made a model act, or the check has missed a question."""
    program, counts = Program(seed), Counter(programs=1)
    model = ScriptedModel(program.reply)
    flock = Flock(model=model, agents=[program.start], journal=journal, cache=program.chance(0.2))
    if not (report := flock.check(None, list(program.input))).ok:
        return Counter(invalid=1)
    listed, asked = {(exposure.agent, exposure.tool) for exposure in report.exposures}, set()
    for program.way, session in (("left", None), ("left", "s"), ("right", "s"), ("left", "s"), ("left", "s")):
        approved, done = Counter(), len(program.acts)
        try:
            run = flock.run(input=program.input, session=session, owner="ada").run
            while run.pending:
                asked |= {(question.agent, question.tool) for question in run.pending}
                assert all(question.untrusted for question in run.pending), f"Seed {seed} asks without a source."
                is_yes = not program.chance(0.3)
                approved.update((q.agent, q.inputs.get("saw", False)) for q in run.pending if is_yes)
                run = flock.resume(run.id, {question.id: is_yes for question in run.pending}).run
        except FlockError as error:
            assert "cannot be done" in str(error) or "exhausted" in str(error), f"Seed {seed}: {error!r}"
        unasked = Counter(act for act in program.acts[done:] if act[1]) - approved
        assert not unasked, f"Seed {seed} breaks Trust: {unasked}"
        counts.update(acts=len(program.acts) - done, approved=approved.total())
    assert asked <= listed, f"Seed {seed} asks where the check saw no exposure: {asked - listed}"
    tools = {pair for pair in listed if pair[1]} if program.declares_all else set()
    return counts + Counter(clean=not listed, exposures=len(tools), unreached=len(tools - asked))


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(json.dumps(sum(map(play, range(first, first + count)), Counter())))
