"""Signing in, and staying in touch with the server."""

import json
import socket
import threading
from urllib.parse import urlsplit

import pytest
import uvicorn
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from noeta_pg.cli import _tokens
from noeta_pg.console import create_app
from tests.support import connect, until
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


def test_no_write_is_made_without_a_name_which_all_tabs_share_until_signing_out(visit, address, db, client):
    for name in "ab":
        hand_back(db, name, wait=approval())
    page = visit(address, name=None)
    button(page, "Allow").first.click()
    page.keyboard.press("Escape")
    expect(page.get_by_text("Nothing was sent")).to_be_visible()
    button(page, "Allow").first.press("Enter")
    page.get_by_label("Your name").fill("  Ada  L ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Allowed by you")).to_be_visible()

    other = page.context.new_page()
    other.goto(f"{address}#token=of-an-old-link")
    button(other, "As Ada L").click()
    other.get_by_label("Your name").fill("Bo")
    other.keyboard.press("Enter")
    expect(button(page, "As Bo")).to_be_visible()
    page.get_by_label("A note").last.fill("A private thought")
    button(page, "Deny").last.click()
    expect(page.get_by_role("dialog")).to_contain_text("from Ada L to Bo")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Denied by you")).to_be_visible()
    assert [client.answer(name, "r", "deny").on_behalf_of for name in "ab"] == ["Ada L", "Bo"]

    button(other, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    kept = page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert [each for each in ("Bo", "private", TOKEN) if each in kept] == []


def test_drafts_and_the_place_outlast_back_reload_a_restart_and_a_new_token(visit, dsn, db, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for n in range(12):
        hand_back(db, f"t{n}", wait=approval())
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_as_left():
        expect(note).to_have_value("Half\nwritten")
        page.wait_for_function("top => scrollY === top", arg=top)

    with console(dsn, token="", port=port) as link:
        address, token = link.split("#token=")
        page = visit(address, token=token)
        note = page.locator("article").filter(has_text="t9").get_by_label("A note")
        note.fill("Half\nwritten")
        page.get_by_role("link", name="t9").click(trial=True)
        top = page.evaluate("new Promise(done => requestAnimationFrame(() => done(scrollY)))")
        assert top > 500
        page.get_by_role("link", name="t9").press("Enter")
        expect(page.get_by_role("tablist")).to_be_visible()
        page.go_back()
        is_as_left()
    with console(dsn, token="", port=port):
        page.reload()
        is_as_left()
    [file] = (tmp_path / "noeta-pg").iterdir()
    assert file.stat().st_mode & 0o777 == 0o600

    with console(dsn, "--read-only", token="", port=port) as link:
        page.get_by_label("Token").fill(link)
        page.keyboard.press("Enter")
        is_as_left()


def test_a_token_that_others_could_read_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    token, path = _tokens.kept(8400)
    assert _tokens.kept(8400) == (token, path)
    path.chmod(0o644)
    assert _tokens.kept(8400)[0] != token


@pytest.mark.parametrize("reply", [{"status": 401}, {"status": 302, "headers": {"Location": "/login"}}])
def test_a_host_application_that_signs_us_out_does_not_bring_up_the_token_form(visit, address, reply):
    page = visit(address)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.route("**/ui/*", lambda route: route.fulfill(**reply))
    expect(page.get_by_text("Reload the page to sign in again")).to_be_visible()


@pytest.fixture
def host(dsn):
    """A host application, and whom it has signed in."""
    signed_in = {"user": "Kim", "tenant": "acme"}

    async def user(_):
        return signed_in["user"]

    mounted = create_app(dsn, token=None, user=user, tenant=lambda _: signed_in["tenant"])
    app = Starlette(routes=[Mount("/ops/tasks", mounted)], lifespan=lambda _: mounted.router.lifespan_context(mounted))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=0))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = threading.Thread(target=server.run, args=[[listener]])
        serving.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/ops/tasks/", signed_in
        server.should_exit = True
        serving.join()


def test_a_mounted_page_never_acts_for_a_user_or_a_tenant_that_it_does_not_show(host, visit, db, client):
    address, signed_in = host
    client.start("k", task_id="t", options={"tenant": "acme"})
    waiting = json.dumps({"wait": approval()})
    db.execute("select noeta.append(task_id, epoch, patch => %s) from noeta.claim('w')", [waiting])
    page = visit(address, token=None, name=None)
    page.get_by_label("A note").fill("Kim's own")
    held = []
    page.route("**/ui/attention*", lambda route: held.append(route))
    until(lambda: page.evaluate("true") and held)
    signed_in["user"] = "Lee"
    button(page, "Allow").press("Enter")
    expect(page.locator("article")).to_contain_text("The user or the tenant has changed")

    page.unroute("**/ui/attention*")
    page.reload()
    expect(page.get_by_label("A note")).to_have_value("")
    button(page, "Deny").press("Enter")
    expect(page.get_by_text("Denied by you")).to_be_visible()
    assert client.answer("t", "r", "allow").on_behalf_of == "Lee"
    signed_in["tenant"] = "globex"
    expect(page.get_by_text("The user or the tenant has changed")).to_be_visible()


def test_it_says_when_the_database_is_frozen_or_it_is_cut_off_and_catches_up_read_only(visit, server):
    with console(server.dsn, "--read-only") as address:
        page = visit(address)
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        with connect(server.dsn) as db:
            db.execute("begin; lock noeta._request")
            expect(page.get_by_text("The database is slow to answer")).to_be_visible()
        expect(page.locator("#trouble")).to_be_empty()
        server.stop()
        expect(page.get_by_text("The database cannot be reached")).to_be_visible()
    expect(page.get_by_text("Reconnecting… The console's server")).to_be_visible()

    server.start()
    with connect(server.dsn) as db:
        hand_back(db, "t", wait=approval())
    with console(server.dsn, "--read-only", port=urlsplit(address).port):
        expect(button(page, "Allow")).to_be_disabled()
        expect(page.get_by_text("Reconnecting")).to_be_hidden()
