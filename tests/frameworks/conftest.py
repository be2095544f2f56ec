"""A test that takes `rig` or `stage` runs for each rig_*.py here, and names the `feature` that it shows."""

from contextlib import AsyncExitStack

import pytest

pytest.register_assert_rewrite("tests.frameworks.stage")

from tests.frameworks import rig as rigs  # noqa: E402
from tests.frameworks.stage import Stage  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "feature(name): the row of docs/frameworks.md that a test stands behind")


def pytest_generate_tests(metafunc):
    if "rig" not in metafunc.fixturenames:
        return
    features = [mark.args[0] for mark in metafunc.definition.iter_markers("feature")]
    cases = []
    for name in rigs.names():
        rig = rigs.load(name)
        marks = [pytest.mark.xfail(reason=rig.UNSUPPORTED[it], strict=True) for it in features if it in rig.UNSUPPORTED]
        cases.append(pytest.param(rig, id=name, marks=marks))
    metafunc.parametrize("rig", cases)


@pytest.fixture
async def stage(rig, dsn):
    async with AsyncExitStack() as stack:
        yield Stage(rig, dsn, stack)
