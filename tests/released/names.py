"""Flock's public names, each with its parameters."""

import dataclasses
import importlib
import inspect
import pkgutil

import click
from pydantic import BaseModel

import flock
from flock.cli import main

# Release 0.1 had no public name for these, and its examples import them from here.
ENGINE_PATHS = {"flock.engine.chat": ["ChatModel", "OnText", "Reply", "Request", "Schema", "ToolCall", "Usage"]}


def public_names():
    """By `module:name` or `module:Class.member`, and a command's options by `flockctl command`."""
    listed = dict(ENGINE_PATHS)
    for name in ["flock", *(found.name for found in pkgutil.walk_packages(flock.__path__, "flock."))]:
        if not name.startswith(("flock.engine", "flock.__main__", "flock.cli.")):
            listed[name] = getattr(importlib.import_module(name), "__all__", [])
    names = {}
    for module, exported in listed.items():
        for name in exported:
            value = getattr(importlib.import_module(module), name)
            names[f"{module}:{name}"] = parameters(value)
            if inspect.isclass(value) and not any(key.endswith(f":{name}") for key in list(names)[:-1]):
                names |= {
                    f"{module}:{name}.{member}": parameters(getattr(value, member, None)) for member in members(value)
                }
    for name in main.list_commands(click.Context(main)):
        names[f"flockctl {name}"] = " ".join(options(name))
    return names


def options(command):
    return [option for parameter in main.get_command(click.Context(main), command).params for option in parameter.opts]


def members(kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("flock")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    return sorted(
        name for name in names if name[0] != "_" and not (issubclass(kind, BaseModel) and name.startswith("model_"))
    )


def parameters(value):
    """As in a `def`, with `=` after those that may be left out."""
    if not getattr(value, "__module__", "").startswith("flock") or not (
        inspect.isclass(value) or inspect.isroutine(value)
    ):
        return ""
    try:
        found = inspect.signature(value).parameters.values()
    except ValueError:
        return ""
    marks = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": ".", "POSITIONAL_ONLY": "/"}
    return " ".join(f"{marks.get(p.kind.name, '')}{p.name}{'' if p.default is p.empty else '='}" for p in found)
