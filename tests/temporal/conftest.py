import os
from contextlib import asynccontextmanager

import pytest

from flock.temporal import Temporal, Worker


@pytest.fixture
def temporal(temporal_server, tmp_path):
    """A queue and a store of the test's own."""
    return Temporal(temporal_server.address, queue=f"test-{os.urandom(4).hex()}", store=tmp_path / "store")


@pytest.fixture
def on_temporal(temporal):
    @asynccontextmanager
    async def working(flock, **options):
        flock.temporal = temporal
        async with Worker(flock, **options):
            yield flock

    return working


@pytest.fixture
def history(temporal):
    async def fetch(run_id):
        return await (await temporal.connect()).get_workflow_handle(run_id).fetch_history()

    return fetch
