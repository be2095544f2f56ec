"""Fixtures for the console's tests, which share one Chromium.

address  a console on the test's own database
visit    opens a page: visit(address, "#/tasks", viewport=PHONE)
shop     a worker of tests/support/shop.py

`tests.support.console` has `hand_back`, `approval`, `button`, `PHONE` and `MARKUP`.
"""

import pytest
from playwright.sync_api import expect

from tests.support.console import TOKEN, chromium, console
from tests.support.processes import Workers

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Open a page as a new visitor. A script's error, or a request to another server, fails the test."""
    faults = []

    def visit(address, place="#/", token=TOKEN, name="Ada", **options):
        page = browser.new_context(**options).new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "console", lambda line: line.type == "error" and "Failed to load" not in line.text and faults.append(line)
        )
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(f"{address}#token={token}" if token else address)
        if name:
            page.evaluate("name => localStorage.setItem(`noeta name ${location.pathname}`, name)", name)
        if place != "#/":
            page.get_by_role("heading", name="Waiting for you", exact=True).wait_for()
            page.goto(address + place)
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert faults == []


@pytest.fixture
def address(dsn):
    with console(dsn) as address:
        yield address


@pytest.fixture
def shop(dsn, tmp_path, request, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    with Workers("tests.support.shop", dsn, tmp_path) as workers:
        workers.start()
        yield
