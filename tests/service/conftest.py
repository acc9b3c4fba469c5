import pytest

from tests.fleet.servers import Postgres
from tiletune.service.database import Database


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, home):
    """A test that takes this, or a fixture below, is a contract that both databases must keep."""
    if request.param == "sqlite":
        return str(home / "tiletune.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(location):
    database = Database(location)
    yield database
    database.engine.dispose()


@pytest.fixture
def db(database):
    with database.writing() as connection:
        yield connection
