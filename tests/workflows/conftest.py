import logging
import warnings
from pathlib import Path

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
def samples():
    folder = Path(__file__).parents[3] / "shared" / "data" / "dria"
    if not folder.is_dir():
        pytest.skip("Dria's own files are kept outside the repository, in ../shared/data/dria.")
    return folder
