import pytest


@pytest.fixture
def journal(either_store):
    """These tests run on SQLite and on PostgreSQL."""
    return either_store
