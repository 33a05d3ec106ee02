"""Older import paths behave like any others, and removed ones name their replacement."""

import importlib
import importlib.util
import inspect
import pkgutil
import re
import subprocess
import sys

import pytest

import flock
from flock.compat import table


def fresh(code):
    done = subprocess.run([sys.executable, "-c", inspect.cleandoc(code)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("routers.agent.agent_router", "flock.routers", "AgentRouter AgentRouterConfig"),
        ("routers.conditional.conditional_router", "flock.routers", "ConditionalRouter ConditionalRouterConfig"),
        ("routers.default.default_router", "flock.routers", "DefaultRouter DefaultRouterConfig"),
        ("routers.feedback.feedback_router", "flock.routers", "FeedbackRetryRouter FeedbackRetryRouterConfig"),
        ("routers.list_generator.list_generator_router", "flock.routers", "IterativeListGeneratorRouter"),
        ("routers.llm.llm_router", "flock.routers", "LLMRouter LLMRouterConfig"),
        ("core.context.context", "flock", "FlockContext"),
        ("core.flock", "flock", "Flock"),
        ("core.flock_agent", "flock", "FlockAgent"),
        ("core.flock_factory", "flock", "FlockFactory"),
        ("core.flock_module", "flock", "FlockModule"),
        ("core.flock_router", "flock", "FlockRouter HandOffRequest"),
        ("core.flock_registry", "flock.core", "flock_type flock_tool flock_component get_registry"),
        ("evaluators.declarative.declarative_evaluator", "flock.evaluators", "DeclarativeEvaluator"),
        ("engine.chat", "flock", "Reply Request"),
        ("engine.tool", "flock", "Tool"),
    ],
)
def test_an_older_path_gives_todays_objects(old, new, names):
    starred = {}
    exec(f"from flock.{old} import *", starred)
    for name in names.split():
        assert starred[name] is getattr(importlib.import_module(new), name)


@pytest.mark.parametrize("path", table.MODULES)
def test_every_listed_path_imports_with_its_names(path):
    assert importlib.util.find_spec(path).name == path
    module = importlib.import_module(path)
    assert pkgutil.resolve_name("flock:" + path.removeprefix("flock.")) is module
    for names in table.MODULES[path].values():
        assert names == "*" or all(hasattr(module, name) for name in names.split())
    assert not hasattr(module, "nothing")


@pytest.mark.parametrize(
    "code",
    [
        "import flock.routers.llm.llm_router; found = flock.routers.llm.llm_router",
        "import flock.routers.llm.llm_router as found",
        "from flock.routers.llm import llm_router as found",
        "import importlib.util as u; assert u.find_spec('flock.routers.llm.llm_router'); import flock.routers as found",
    ],
)
def test_each_form_of_import_works_as_a_programs_first_line(code):
    assert fresh(f"{code}; print(found.LLMRouter.__module__)") == "flock.routers.llm"


def test_older_paths_load_nothing_until_they_are_used():
    code = """
        import sys, flock
        for module in sys.modules.values():  # As debuggers and pickle do, without a copy.
            if getattr(module, "__name__", "").startswith("flock.co"):
                hasattr(module, "anything"), getattr(module, "__file__", None)
        print([name for name in sys.modules if name.endswith(("_router", "flock_agent", ".configs", "compat.console"))])
        """
    assert fresh(code) == "[]"


@pytest.mark.parametrize("path", ["flock.core.nothing", "flock.routers.llm.nothing", "flock.core.logging.nothing"])
def test_a_path_that_never_was_is_missing_as_usual(path):
    assert importlib.util.find_spec(path) is None
    with pytest.raises(ModuleNotFoundError, match="No module named"):
        importlib.import_module(path)


@pytest.mark.parametrize("path", table.REMOVED)
def test_a_removed_name_gives_its_replacement(path):
    parent, _, name = path.rpartition(".")
    for statement in (f"import {path}", f"from {parent} import {name}", f"from {path}.inner import Anything"):
        with pytest.raises(ImportError, match=re.escape(table.REMOVED[path])):
            exec(statement, {})
    assert not hasattr(sys.modules[parent], name)
    assert path not in sys.modules


def test_a_real_module_comes_before_the_table_but_an_empty_folder_does_not(tmp_path, monkeypatch):
    (tmp_path / "di.py").write_text("REAL = True")
    (tmp_path / "adapter" / "__pycache__").mkdir(parents=True)
    monkeypatch.setattr(flock, "__path__", [*flock.__path__, str(tmp_path)])
    assert importlib.util.find_spec("flock.di").origin == str(tmp_path / "di.py")
    with pytest.raises(ImportError, match="session"):
        importlib.import_module("flock.adapter")


@pytest.mark.parametrize(
    ("use", "replacement"),
    [
        (lambda: flock.Flock().serve(), "FlockApp"),
        (lambda: flock.Flock().to_yaml_file("a.yaml"), "save_flock"),
        (lambda: flock.Flock.load_from_file("a.yaml"), "load_flock"),
        (lambda: flock.FlockAgent("a").run({}), r"Flock\(\).run"),
        (lambda: flock.FlockFactory.create_mcp_server(name="a"), "mcp_tools"),
        (lambda: flock.core.FlockEvaluator, "evaluators.Evaluator"),
        (lambda: flock.core.get_registry().get_agent("a"), "Flock.agents"),
    ],
)
def test_a_removed_attribute_gives_its_replacement(use, replacement):
    with pytest.raises(AttributeError, match=replacement):
        use()


def test_a_removed_methods_name_stays_free():
    agent = flock.FlockAgent("a")
    assert not hasattr(agent, "to_dict")
    agent.to_dict = 1
    assert dict(inspect.getmembers(flock.Flock))["serve"] and agent.to_dict == 1


def test_every_replacement_exists():
    advice = [*table.REMOVED.values(), table.REMOVED_MEMBERS, table.IGNORED_OPTIONS, table.REPLACED_OPTIONS]
    named = set(re.findall(r"\bflock(?:\.\w+)+", repr(advice)))
    assert len(named) > 10 and all(map(pkgutil.resolve_name, named))
