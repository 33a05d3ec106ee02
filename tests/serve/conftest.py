import pytest
from support.served import Shop, running

from flock.serve import FlockApp


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def http(shop):
    with running(FlockApp(shop.flock)) as client:
        yield client
