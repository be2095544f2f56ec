import pytest

from noeta_pg import App


@pytest.fixture
def app():
    return App()
