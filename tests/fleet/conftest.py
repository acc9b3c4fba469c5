import pytest

from tests.fleet.servers import Postgres, Redis


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with Redis(password="for-tests") as server:
        yield server
