"""What a deploy changes. Each edit takes one part of a program, and gives another or None if it does not apply."""

from dataclasses import replace

from simulation.program import MODELS, Agent, Both, Code, Confirm, Llm, Program, Use, new_agent, parts_of, replaced


def reword(part, random, letter):
    return isinstance(part, Llm) and replace(part, wording=part.wording + 1)


def change_model(part, random, letter):
    return isinstance(part, Llm) and replace(part, model=random.choice(MODELS))


def add_module(part, random, letter):
    return isinstance(part, Agent) and replace(part, modules=("idle", *part.modules))


def add_branch(part, random, letter):
    """To a step of the run's own. Further in, it would be a new required output of the agent around it."""
    is_outermost = isinstance(part, Both) and len(part.name) == 2
    return is_outermost and replace(part, agents=(new_agent(random, part.name + letter, 0), *part.agents))


def reverse_branches(part, random, letter):
    return isinstance(part, Both) and replace(part, agents=part.agents[::-1])


def look_first(part, random, letter):
    return isinstance(part, Code) and replace(part, actions=(Use(part.name + letter, "look"), *part.actions))


def change_def(part, random, letter):
    """Only where that keeps the order of its calls: a plain `def` makes them one by one."""
    is_in_order = isinstance(part, Code) and all(isinstance(action, Use | Confirm) for action in part.actions)
    return is_in_order and replace(part, is_async=not part.is_async)


def add_parameter(part, random, letter):
    return isinstance(part, Program) and replace(part, tool_version=1)


def change_price(part, random, letter):
    return isinstance(part, Confirm) and replace(part, euros=part.euros + 9000)


def change_sum(part, random, letter):
    return isinstance(part, Use) and replace(part, euros=part.euros + 9000)


def pay_first(part, random, letter):
    return isinstance(part, Code) and replace(part, actions=(Use(part.name + letter), *part.actions))


def drop_action(part, random, letter):
    return isinstance(part, Code) and replace(part, actions=part.actions[1:])


def reverse_actions(part, random, letter):
    return isinstance(part, Code) and replace(part, actions=part.actions[::-1])


def drop_branch(part, random, letter):
    return isinstance(part, Both) and len(part.agents) > 1 and replace(part, agents=part.agents[1:])


SAFE = [reword, change_model, add_module, add_branch, reverse_branches, look_first, change_def, add_parameter]
"""Every run must survive these."""
RISKY = [change_price, change_sum, pay_first, drop_action, reverse_actions, drop_branch]
"""A run may be refused after these, but must do nothing wrong."""


def edited(program, edits, random, number):
    """The program with one of those edits, and its name. `number` counts the deploys, and names what they add."""
    parts = list(parts_of(program))
    random.shuffle(parts)
    for _ in edits:
        edit = random.favoured(edits)
        for part in parts:
            if new := edit(part, random, chr(ord("A") + number)):
                return replaced(program, part, new), edit.__name__
    return program, ""
