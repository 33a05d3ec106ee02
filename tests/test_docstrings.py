"""What an editor shows of the public names is there, and its examples run."""

import doctest
import inspect

import pytest

import flock
import flock.agents
import flock.routers
import flock.tools
from flock.testing import ScriptedModel, tool_call

PACKAGES = (flock, flock.agents, flock.routers, flock.tools)
NAMES = {name: getattr(package, name) for package in PACKAGES for name in package.__all__}
METHODS = {
    f"{kind.__name__}.{name}": member
    for kind in (flock.Flock, flock.FlockContext)
    for name, member in vars(kind).items()
    if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
}
DOCSTRINGS = {name: inspect.cleandoc(thing.__doc__ or "") for name, thing in (NAMES | METHODS).items()}


def test_every_public_name_has_a_docstring():
    assert [name for name, text in DOCSTRINGS.items() if not text] == []


def test_a_built_in_agents_docstring_is_no_instruction_for_a_model():
    assert [name for name in flock.agents.__all__ if NAMES[name].description == DOCSTRINGS[name]] == []


@pytest.mark.parametrize("name", [name for name, text in DOCSTRINGS.items() if ">>>" in text])
def test_an_example_gives_what_it_shows(name):
    known = NAMES | {"ScriptedModel": ScriptedModel, "tool_call": tool_call}
    example = doctest.DocTestParser().get_doctest(DOCSTRINGS[name], known, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
