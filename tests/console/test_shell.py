"""Signing in, and staying in touch with the server."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support import connect
from tests.support.console import TOKEN, approval, button, console, hand_back


def test_signing_in_and_the_empty_pages(visit, address):
    page = visit(address, token=None)
    for token in ["wröng", f" {TOKEN} "]:
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("not the console's token" if "ö" in token else "Nothing is waiting")).to_be_visible()
    page.get_by_role("link", name="Tasks").click()
    expect(page.get_by_text("There are no tasks yet")).to_be_visible()
    page.goto(f"{address}#/task?id=nobody")
    expect(page.get_by_role("heading", name="There is no such task")).to_be_visible()
    button(page, "Sign out").click()
    page.reload()
    expect(page.get_by_label("Token")).to_be_visible()


@pytest.mark.parametrize("reply", [{"status": 401}, {"status": 302, "headers": {"Location": "/login"}}])
def test_a_host_application_that_signs_us_out_does_not_bring_up_the_token_form(visit, address, reply):
    page = visit(address)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.route("**/ui/*", lambda route: route.fulfill(**reply))
    expect(page.get_by_text("Reload the page to sign in again")).to_be_visible()


def test_it_says_when_it_is_cut_off_and_catches_up_read_only(visit, server):
    with console(server.dsn, "--read-only") as address:
        page = visit(address)
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        server.stop()
        expect(page.get_by_text("The database cannot be reached")).to_be_visible()
    expect(page.get_by_text("Reconnecting… The console's server")).to_be_visible()

    server.start()
    with connect(server.dsn) as db:
        hand_back(db, "t", wait=approval())
    with console(server.dsn, "--read-only", port=urlsplit(address).port):
        expect(button(page, "Allow")).to_be_disabled()
        expect(page.get_by_text("Reconnecting")).to_be_hidden()
