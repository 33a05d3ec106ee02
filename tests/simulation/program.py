"""A program as plain data, and how a seed makes one.

An agent's or a site's name begins with that of the agent around it, so a name says what lies beneath it.
"""

from collections import Counter
from dataclasses import dataclass, fields, is_dataclass, replace
from string import ascii_lowercase

part = dataclass(frozen=True, repr=False)


class Part:
    def __repr__(self):
        shown = (f for f in fields(self) if getattr(self, f.name) != f.default)
        return f"{type(self).__name__}({', '.join(f'{f.name}={getattr(self, f.name)!r}' for f in shown)})"


@part
class Use(Part):
    """A tool call.

    `refund` needs approval, `book` is idempotent, `look` only reads, and `hold` sleeps first.
    After they have acted, `bill` asks a model, and `stall` never returns.
    """

    site: str
    tool: str = "pay"
    euros: int = 10


@part
class Confirm(Part):
    """Asks a person about a price, and on a yes pays it."""

    site: str
    euros: int = 10


@part
class Stamp(Part):
    """Pays with the time as its reference."""

    site: str


@part
class Nap(Part):
    """Sleeps for an hour, and then pays."""

    site: str


@part
class Await(Part):
    """Waits for the next signal, and then pays."""

    site: str


@part
class Think(Part):
    site: str


@part
class Race(Part):
    """Starts two agents, and pays a sum that depends on which ended first."""

    site: str


@part
class Call(Part):
    agent: "Agent"
    item: str = ""


@part
class Together(Part):
    actions: tuple


@part
class Survive(Part):
    """Goes on if the action fails."""

    action: Part


@part
class Insist(Part):
    """Tries once more if the action meets a limit."""

    action: Part


@part
class Hurry(Part):
    """Gives the action a moment, and goes on without it."""

    action: Part


@dataclass(frozen=True, repr=False, kw_only=True)
class Agent(Part):
    name: str
    retry: str = ""
    """What turns its first attempt down: `feedback`, `critic`, `condition`, `switch` or `error`.

    `always` and `for good` pass none.
    """
    modules: tuple = ()
    """`audit` pays when the agent ends, `tag` gives each tool call a new reference, and `idle` does nothing."""


@part
class Code(Agent):
    actions: tuple = ()
    is_async: bool = True


@part
class Llm(Agent):
    turns: tuple = ()
    model: str = "plain"
    wording: int = 0
    is_short: bool = False
    """Whether its plan uses up its `max_turns`."""


@part
class Each(Agent):
    agent: Agent | None = None
    keeps_going: bool = False


@part
class Both(Agent):
    agents: tuple = ()


@part
class Nested(Agent):
    steps: tuple = ()


@part
class Panel(Agent):
    """Models with no tools, in a `vote`, a `race` or a `talk`."""

    kind: str = "vote"


@part
class Program(Part):
    steps: tuple
    cache: bool = False
    deps: str = "flock"
    """Where they come from: the `flock`, each `run`, or `deps_for`."""
    tool_version: int = 0
    """From 1 on, the tools have one more parameter, which has a default."""


@part
class Job(Part):
    """One run that somebody wants."""

    id: str
    owner: str | None = None
    session: str | None = None
    max_calls: int | None = None
    is_forbidden: bool = False


@part
class Scenario(Part):
    seed: int
    program: Program
    jobs: tuple
    deploys: str = "none"
    """Which edits are made: `none`, those that the manual calls `safe`, or `any`."""


ITEMS = ["x", "y"]
AMENDED = 7
"""The euros that an approver may put in place of those that were asked for."""
PAYMENTS = ["pay", "book", "hold", "transfer_to_savings"]
RETRIES = ["feedback", "critic", "condition", "switch", "error"]
MODELS = ["plain", "other", "cascade", "long cascade"]


def scenario_of(seed, random):
    steps = _chain(random, "s", depth=random.choice([0, 1, 1, 2]), may_repeat=True)
    if random.random() < 0.05:
        steps = (*steps[:-1], replace(steps[-1], retry=random.choice(["always", "for good"])))
    if isinstance(steps[0], Llm) and steps[0].turns and random.random() < 0.1:
        steps = (replace(steps[0], is_short=True), *steps[1:])
    program = Program(steps, random.random() < 0.3, random.choice(["flock", "run", "deps_for"]))
    has_owners, in_session = random.random() < 0.4, random.random() < 0.5
    jobs = tuple(
        Job(
            f"run{number}",
            random.choice(["ada", "bob"]) if has_owners else None,
            "chat" if in_session else None,
            random.randint(1, 4) if random.random() < 0.15 else None,
            random.random() < 0.05,
        )
        for number in range(random.choice([1, 1, 1, 2, 3]))
    )
    scenario = Scenario(seed, program, jobs, random.choice(["none", "safe", "safe", "any", "any"]))
    return _with_cut_offs(scenario, random) if random.random() < 0.1 else scenario


def _with_cut_offs(scenario, random):
    """Its payments can be cut off half-way, by a limit, a model that is down or their caller, and then retried."""
    while use := next((use for use in parts_of(scenario) if getattr(use, "tool", "") in PAYMENTS), None):
        code = next((whole for whole in parts_of(scenario) if type(whole) is Code and use in whole.actions), None)
        bill = replace(use, tool="bill")
        if code and code.is_async and random.random() < 0.5:
            scenario = replaced(scenario, use, Hurry(replace(use, tool="stall")))
        else:
            scenario = replaced(scenario, use, Insist(bill) if code else bill)
    if not (first := scenario.program.steps[0]).retry:
        scenario = replaced(scenario, first, replace(first, retry=random.choice(RETRIES)))
    jobs = (replace(job, max_calls=random.choice([None, 0, 1, 2, 3])) for job in scenario.jobs)
    return replace(scenario, jobs=tuple(jobs))


def _names(random, name, most):
    return [name + letter for letter in ascii_lowercase[: random.randint(1, most)]]


def _chain(random, name, depth, may_repeat):
    return tuple(new_agent(random, inner, depth, may_repeat) for inner in _names(random, name, 2))


def new_agent(random, name, depth, may_repeat=False):
    """Only one agent on any path repeats over the items, so that an item and a site name one act."""
    kind = random.favoured(
        [Code, Code, Code, Llm, Llm, Llm, Panel, *([Both, Nested, Each if may_repeat else Both] if depth else [])]
    )
    common = {
        "name": name,
        "retry": random.choice(RETRIES) if random.random() < 0.15 else "",
        "modules": tuple(module for module in ("audit", "tag") if random.random() < 0.1),
    }
    if kind is Code:
        actions = [_action(random, site, depth, may_repeat) for site in _names(random, name, 3)]
        return Code(_with_a_repeat(random, actions), random.random() < 0.6, **common)
    if kind is Llm:
        turns = [
            tuple(_tool_call(random, site, depth, may_repeat) for site in _names(random, turn, 3))
            for turn in _names(random, name, 3)[1:]
        ]
        return Llm(_with_a_repeat(random, turns), random.choice(MODELS), **common)
    if kind is Panel:
        return Panel(random.choice(["vote", "race", "talk" if len(name) == 2 else "race"]), **common)
    if kind is Each:
        return Each(new_agent(random, name + "a", depth - 1), random.random() < 0.3, **common)
    agents = _chain(random, name, depth - 1, may_repeat)
    return Nested(agents, **common) if kind is Nested else Both(agents, **common)


def _with_a_repeat(random, actions):
    """An equal call that is meant."""
    is_plain = actions and all(isinstance(inner, Use) for inner in parts_of(actions[0]))
    return (*actions, actions[0]) if is_plain and random.random() < 0.2 else tuple(actions)


def _tool_call(random, site, depth, may_repeat):
    if depth and random.favoured(["a tool", "a tool", "an agent"]) == "an agent":
        item = random.choice(["", "z"]) if may_repeat else ""
        return Call(new_agent(random, site, depth - 1, may_repeat and not item), item)
    tool = random.favoured(["pay", "pay", "refund", "refund", "book", "look", "hold", "transfer_to_savings"])
    return Use(site, tool, random.choice([10, 20]))


def _action(random, site, depth, may_repeat):
    kind = random.favoured([Use, Use, Use, Use, Confirm, Confirm, Stamp, Think, Race, Together, Survive, Nap, Await])
    if kind is Together:
        return Together(tuple(_tool_call(random, site + letter, depth, may_repeat) for letter in "ab"))
    action = _tool_call(random, site, depth, may_repeat) if kind in (Use, Survive) else kind(site)
    return Survive(action) if kind is Survive else action


def parts_of(whole):
    """It and all that is in it, outermost first."""
    if is_dataclass(whole):
        yield whole
        whole = tuple(getattr(whole, field.name) for field in fields(whole))
    for inner in whole if isinstance(whole, tuple) else ():
        yield from parts_of(inner)


def replaced(whole, old, new):
    """With `new` in place of that very part. In a tuple, None takes it out."""
    if whole is old:
        return new
    if is_dataclass(whole):
        return replace(whole, **{f.name: replaced(getattr(whole, f.name), old, new) for f in fields(whole)})
    if isinstance(whole, tuple):
        inner = (replaced(each, old, new) for each in whole)
        return tuple(each for each in inner if each not in (None, ()))
    return whole


def intended(whole, item=""):
    """How often a run means to act for each item and site."""
    if isinstance(whole, Use | Confirm | Stamp | Race | Nap | Await):
        return Counter() if getattr(whole, "tool", "") == "look" else Counter([(item, whole.site)])
    acts = Counter([(item, whole.name + "!")] if "audit" in getattr(whole, "modules", ()) else [])
    items = ITEMS if isinstance(whole, Each) else [getattr(whole, "item", "") or item]
    if is_dataclass(whole):
        whole = tuple(getattr(whole, field.name) for field in fields(whole))
    for inner in whole if isinstance(whole, tuple) else ():
        for each in items:
            acts += intended(inner, each)
    return acts
