"""Flocks as YAML files. Loading executes nothing: Python parts are named in the file and supplied by the caller."""

from flock.definitions.files import load_flock, save_flock
from flock.definitions.schema import json_schema

__all__ = ["json_schema", "load_flock", "save_flock"]
