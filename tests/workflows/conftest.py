import logging
import warnings

import pytest


@pytest.fixture(scope="session")
def dria():
    """The real package, whose import sets up the root logger and warns."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    with warnings.catch_warnings(action="ignore"):
        import dria_workflows
    root.handlers[:], root.level = handlers, level
    return dria_workflows


@pytest.fixture(scope="session")
def samples(shared):
    return shared / "data" / "dria"
