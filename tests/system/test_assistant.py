"""examples/assistant/, started by its one command, in Chromium."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

from noeta_pg import Client
from tests.support import connect, until
from tests.support.console import chromium
from tests.support.databases import database
from tests.support.processes import WorkerProcess

ROOT = Path(__file__).parents[2]
POLICY = re.compile(r"^Spend the company's money(?!.*Spend the).* That is the whole policy\.$")

pytestmark = pytest.mark.timeout(300)  # The first test also installs and builds the page.
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def assistant(postgres, tmp_path_factory):
    """A copy of the example, so that its build leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("assistant")
    built = shutil.ignore_patterns("node_modules", "dist", "*-lock.json")
    shutil.copytree(ROOT / "examples" / "assistant", folder, dirs_exist_ok=True, ignore=built)
    with database(postgres) as dsn:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("ASSISTANT_MODEL", raising=False)
            for name, value in {"NOETA_DSN": dsn, "PYTHONPATH": ROOT, "npm_config_prefer_offline": "true"}.items():
                patch.setenv(name, str(value))
            run = WorkerProcess([sys.executable, "run.py", "--port=0"], folder / "run.log")

        def address():
            assert run.poll() is None, run.output
            return re.search(r"Open (http://\S+)", run.output)

        try:
            yield SimpleNamespace(address=until(address, timeout=100)[1], dsn=dsn, run=run)
        finally:
            children = psutil.Process(run.pid).children() if run.poll() is None else []
            run.terminate()
            run.wait()
            left = psutil.wait_procs(children, timeout=20)[1]
            for process in left:
                process.kill()
            assert not left, run.output


@pytest.fixture
def sign_in(assistant):
    """Open the page in a browser of the user's own. A script's error, or a request elsewhere, fails the test."""
    faults = []

    def sign_in(name, password="demo"):
        context = browser.new_context(base_url=assistant.address)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("request", lambda it: it.url.startswith((assistant.address, "data:")) or faults.append(it.url))
        page = context.new_page()
        page.goto("/")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(password)
        press(page, "Sign in")
        return page

    with chromium() as browser:
        yield sign_in
    print(assistant.run.output)
    assert faults == []


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def say(page, text):
    page.get_by_label("Message").fill(text)
    press(page, "Send")


def replies(page):
    return page.locator("article.assistant p")


def test_a_reply_and_an_approved_expense_outlive_a_kill_of_their_worker(assistant, sign_in):
    filing = sign_in("ann")
    filing.get_by_label("Receipt").set_input_files(
        {"name": "taxi.txt", "mimeType": "text/plain", "buffer": b"$30 for a taxi"}
    )
    say(filing, "Please file this.")
    expect(filing.get_by_role("group", name="File $30 for a taxi?")).to_be_visible()
    filing.reload()
    receipt = filing.get_by_role("link", name="taxi.txt", exact=True).get_attribute("href")
    assert filing.request.get(receipt).body() == b"$30 for a taxi"

    reading = filing.context.new_page()
    reading.goto("/")
    with connect(assistant.dsn) as db, connect(assistant.dsn) as blocker, blocker.transaction():
        # The insert waits here, and commits once its worker is dead.
        blocker.execute("lock assistant.expenses in share mode")
        press(filing, "Approve")
        until(
            lambda: (
                db.execute(
                    "select from pg_locks where relation = 'assistant.expenses'::regclass and not granted"
                ).rowcount
            )
        )
        say(reading, "Explain the policy")
        expect(replies(reading)).to_contain_text("Spend the company's money")
        os.kill(int(re.findall(r"kill -9 (\d+)", assistant.run.output)[-1]), signal.SIGKILL)

    expect(replies(filing)).to_have_text(["Filed $30.00 for a taxi."], timeout=60_000)
    expect(replies(reading)).to_have_text([POLICY], timeout=60_000)
    reading.reload()
    expect(replies(reading)).to_have_text([POLICY])
    expect(reading.get_by_role("navigation").get_by_role("link", name="Explain the policy")).to_be_visible()
    with connect(assistant.dsn) as db, Client(assistant.dsn) as client:
        assert db.execute("select from assistant.expenses where purpose = 'a taxi'").rowcount == 1
        for page in (filing, reading):
            assert "StepAttemptAbandoned" in [event.type for event in client.events(page.url.partition("#")[2])]


def test_companies_share_nothing_and_colleagues_share_only_expenses(assistant, sign_in):
    amy = sign_in("amy")
    for purpose, button, reply in [
        ("a yacht", "Deny", "I have not filed it."),
        ("ink", "Approve", "Filed $12.00 for ink."),
    ]:
        say(amy, f"File $12 for {purpose}")
        press(amy, button)
        expect(replies(amy).last).to_have_text(reply)
    chat = amy.url.partition("#")[2]

    ann, bob = sign_in("ann"), sign_in("bob")
    for page, digest in [(ann, "amy filed $12.00 for ink."), (bob, "Nothing has been filed.")]:
        press(page, "Write one now")
        expect(page.get_by_label("Daily digest")).to_contain_text(digest)
        expect(page.locator("body")).not_to_contain_text("yacht")
        assert page.request.get(f"/api/chat/assistant/{chat}").status == 404
        message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hello"}]}
        assert not page.request.post("/api/chat/assistant", data={"id": chat, "messages": [message]}).ok
    assert "Hello" not in amy.request.get(f"/api/chat/assistant/{chat}").text()

    with connect(assistant.dsn) as db:
        db.execute("update assistant.companies set daily_tokens = 1 where name = 'Globex'")
    say(bob, "List our expenses")
    expect(bob.get_by_role("alert")).to_contain_text("Your company has used today's budget.")
    say(ann, "List our expenses")
    expect(replies(ann)).to_contain_text("amy filed $12.00 for ink.")

    press(amy, "Sign out")
    expect(amy.get_by_label("Password")).to_be_visible()
    assert [amy.request.get(path).status for path in ("/sidebar", f"/api/chat/assistant/{chat}")] == [401, 401]
    expect(sign_in("amy", "wrong").get_by_role("alert")).to_have_text("That name or password is wrong.")
