import pytest

from noeta_pg import App


@pytest.fixture
def app():
    return App()


@pytest.fixture
def checked(db):
    """The test's connection. When the test is over, no promise of the kernel's may be broken."""
    yield db
    assert db.execute("select * from noeta.check()").fetchall() == []
