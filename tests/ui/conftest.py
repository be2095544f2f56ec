import shutil
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tests.ui.pages import AgUiTab, AiSdkTab, Browser, Site


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tabs")
    for name in ("package.json", "tabs.js"):
        shutil.copy(Path(__file__).with_name(name), folder)
    install = ["npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
    subprocess.run(install, cwd=folder, check=True)
    yield (browser := Browser(folder))
    browser.close()


@pytest.fixture
async def site(dsn, browser):
    async with AsyncExitStack() as stack:
        yield Site(dsn, browser, stack)


@pytest.fixture(params=[AiSdkTab, AgUiTab], ids=["ai_sdk", "ag_ui"])
def protocol(request):
    return request.param
