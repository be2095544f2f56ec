"""The console, in Chromium."""

import json
import re
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from noeta_pg import Client
from tests.support import connect, until
from tests.support.by_hand import ByHand
from tests.support.console import TOKEN, chromium, console
from tests.support.processes import Workers

expect.set_options(timeout=20_000)

PHONE = {"width": 360, "height": 700}
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Open a page as a new visitor. A script's error, or a request to another server, fails the test."""
    faults = []

    def visit(address, place="#/", token=TOKEN, **options):
        page = browser.new_page(**options)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "console", lambda line: line.type == "error" and "Failed to load" not in line.text and faults.append(line)
        )
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(f"{address}#token={token}" if token else address)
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
def client(dsn):
    with Client(dsn) as client:
        yield client


@pytest.fixture
def shop(dsn, tmp_path, request, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    with Workers("tests.support.shop", dsn, tmp_path) as workers:
        workers.start()
        yield


def hand_back(db, task_id, *events, labels=None, **patch):
    db.execute(
        "select noeta.start(%s, task_id => %s, options => %s)", [task_id, task_id, json.dumps({"labels": labels})]
    )
    db.execute(
        "select noeta.append(task_id, epoch, %s, %s) from noeta.claim('w')", [json.dumps(events), json.dumps(patch)]
    )


def approval(**detail):
    return {"on": "approval", "ids": ["r"], "detail": {"r": detail}}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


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


def test_approvals_questions_and_stopped_tasks_are_answered_by_keyboard(visit, address, client, shop):
    page = visit(address)
    page.get_by_label("Your name").fill("Ada")
    client.start("support", "It leaks.", "ticket")
    expect(page.locator(".call")).to_have_text(re.compile("refund.*order.*4127.*amount.*79.5"))
    until(lambda: page.keyboard.press("Tab") or page.evaluate("document.activeElement.textContent") == "Allow")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Allowed by you")).to_be_focused()
    assert client.answer("ticket", "call-3", "deny").on_behalf_of == "Ada"

    client.start("pickup", task_id="pickup")
    button(page, "Answer").press("Enter")
    expect(page.get_by_text("Each question needs an answer")).to_be_visible()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    assert client.result("pickup", 20) == "Wednesday"

    client.start("payout", task_id="payout")
    page.get_by_label("Its result").fill("paid")
    button(page, "It happened").press("Enter")
    expect(page.get_by_text("The result must be JSON")).to_be_visible()
    page.get_by_label("Its result").fill('{"id": 12345678901234567891}')
    button(page, "It happened").press("Enter")
    assert client.result("payout", 20) == {"action": "result", "data": {"id": 12345678901234567891}}

    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    button(page, "Clear what is settled").click()
    expect(page.locator("article")).to_have_count(0)


def test_whoever_is_second_is_told_who_was_first_and_no_button_moves(visit, address, db, client):
    for name in "ab":
        hand_back(db, name, wait=approval(prompt=f"Do {name}?"))
    watching, cut_off = visit(address, viewport=PHONE), visit(address)
    below = button(watching, "Allow").last
    expect(button(cut_off, "Allow")).to_have_count(2)
    expect(button(watching, "Allow")).to_have_count(2)
    place = below.bounding_box()
    cut_off.route("**/ui/attention", lambda route: route.abort())
    expect(cut_off.get_by_text("Reconnecting")).to_be_visible()

    client.answer("a", "r", "deny", data="For a long reason. " * 9, on_behalf_of="Ada")
    expect(watching.get_by_text("Denied by Ada")).to_be_visible()
    assert below.bounding_box() == place
    button(cut_off, "Allow").first.click()
    expect(cut_off.get_by_text("Too late. Denied by Ada")).to_be_visible()


def test_an_answer_whose_reply_comes_after_the_news_of_it_is_still_ones_own(visit, address, db):
    hand_back(db, "t", wait=approval())
    page, held = visit(address), []
    page.route("**/answer", lambda route: held.append((route, route.fetch())))
    button(page, "Allow").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    until(lambda: page.evaluate("true") and held)
    [(route, response)] = held
    route.fulfill(response=response)
    expect(page.locator(".outcome")).to_have_text(re.compile("^Allowed by you"))


def test_a_stale_card_does_not_settle_the_next_stop(visit, address, db, client):
    hand_back(db, "t", park={"reason": "first"})
    page = visit(address)
    expect(page.get_by_role("heading", name="first")).to_be_visible()
    page.route("**/ui/attention", lambda route: route.abort())
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    client.resume("t")
    [claim] = db.execute("select epoch from noeta.claim('w')")
    db.execute("select noeta.take('t', %s)", [claim["epoch"]])
    db.execute("""select noeta.append('t', %s, patch => '{"park": {"reason": "second"}}')""", [claim["epoch"]])

    button(page, "Run it again").click()
    expect(page.get_by_text("Too late. Resumed by")).to_be_visible()
    assert client.task("t").stopped == "second"
    page.unroute("**/ui/attention")
    button(page, "Cancel task").click()
    button(page.get_by_role("dialog"), "Cancel task").click()
    expect(page.get_by_text("Cancelled by you")).to_be_visible()


def test_a_card_that_an_older_one_pushes_off_the_list_stays_open(visit, address, db):
    db.execute("select noeta.start('old', task_id => 'old', queue => 'later')")
    for n in range(101):
        hand_back(db, f"t{n}", park={"reason": "because"})
    page = visit(address)
    expect(page.get_by_text("1 more will appear")).to_be_visible()
    db.execute(
        """select noeta.append('old', epoch, patch => '{"park": {"reason": "r"}}') from noeta.claim('w', 'later')"""
    )
    expect(page.get_by_text("102 open")).to_be_visible()
    expect(page.locator("article:not(.settled)")).to_have_count(101)


def test_a_question_may_take_several_choices(visit, address, db, client):
    question = {"id": "q", "question": "Which?", "multiSelect": True, "options": [{"label": each} for each in "ABC"]}
    hand_back(db, "t", wait={"on": "question", "ids": ["r"], "detail": {"r": {"questions": [question]}}})
    page = visit(address)
    for label in "AC":
        page.get_by_label(label, exact=True).check()
    page.get_by_label("Something else").fill("D")
    button(page, "Answer").click()
    expect(page.get_by_role("status").filter(has_text="Answered by you")).to_contain_text("A, C, D")


def test_odd_and_huge_data_break_no_page_and_are_not_read_again_and_again(visit, address, db):
    types = ["MessageAdded", "ModelReplied", "ToolFinished", "TurnEnded", "core/notice", "Compacted"]
    fields = ["text", "parts", "content", "outcome", "error", "summary", "inbox_seq", "origin", "prompt", "tool"]
    odd = [None, 0, "", [None], {"type": "call", "constructor": 1, "toString": 2}, 10**30]
    shapes = [dict.fromkeys([*fields, "arguments"], value) for value in odd]
    events = [{"type": type, "data": data} for type in types for data in odd + shapes]
    details = {str(n): shape for n, shape in enumerate([*shapes, {"arguments": {"file": "word " * 1_000_000}}])}
    wait = {"on": "any", "of": [{"on": "approval", "ids": list(details), "detail": details}, {"on": "input"}]}
    hand_back(db, "t", *events, labels={"title": odd[4]}, wait=wait)

    page = visit(address, viewport=PHONE)
    for place in ["#/", "#/task?id=t"]:
        page.goto(address + place)
        expect(button(page, "Allow")).to_have_count(len(details))
        expect(button(page, "Cut short. Show all 5,000,000 characters")).to_be_visible()
    for tab in ["Conversation", "Timers", "Inbox", "Log"]:
        page.get_by_role("tab", name=tab).click()
    expect(page.get_by_role("tabpanel")).to_contain_text("Waiting")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for path in ["ui/attention", "ui/task?task_id=t"]:
        assert len(page.request.get(address + path, headers={"Authorization": f"Bearer {TOKEN}"}).body()) < 20_000


@pytest.mark.parametrize("reply", [{"status": 401}, {"status": 302, "headers": {"Location": "/login"}}])
def test_a_host_application_that_signs_us_out_does_not_bring_up_the_token_form(visit, address, reply):
    page = visit(address)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.route("**/ui/*", lambda route: route.fulfill(**reply))
    expect(page.get_by_text("Reload the page to sign in again")).to_be_visible()


def test_a_conversation_streams_and_can_be_steered_stopped_and_cancelled(visit, address, db, client):
    hand_back(db, "t", {"type": "MessageAdded", "data": {"text": "Begin."}}, begin=[{"id": "reply"}])
    epoch = client.task("t").epoch
    page = visit(address, "#/task?id=t")
    for n, text in enumerate(["Once ", "upon"], 1):
        chunk = {"task_id": "t", "epoch": epoch, "activity": "reply", "n": n, "text": text}
        db.execute("select noeta.stream(%s)", [json.dumps([chunk])])
        expect(page.locator(".live")).to_contain_text(text)
    reply = {"type": "ModelReplied", "data": {"parts": [{"type": "text", "text": "Once upon a time."}]}}
    timer = {"name": "nudge", "at": "2999-01-01T00:00:00Z"}
    patch = {"timers": [timer], "children": [{"kind": "helper"}], "wait": {"on": "input"}}
    db.execute("select noeta.append('t', %s, %s, %s)", [epoch, json.dumps([reply]), json.dumps(patch)])
    expect(page.get_by_text("Once upon")).to_have_text(["Once upon a time."])
    expect(page.get_by_role("img", name=re.compile("working .* waiting"))).to_be_visible()

    for message, key in [("Later.", "Enter"), ("At once.", "Control+Enter")]:
        page.get_by_label("Message", exact=True).fill(message)
        page.keyboard.press(key)
        expect(page.locator(".pending").last).to_contain_text(message)
    page.reload()
    expect(page.locator(".pending p")).to_have_text(["Later.", "At once."])
    button(page, "Stop turn").click()
    until(lambda: client.task("t").inbox_seq == 3)
    for choice in ["Keep it", "Cancel task"]:
        button(page.locator(".heading"), "Cancel task").click()
        button(page.get_by_role("dialog"), choice).click()
    expect(page.locator(".tree .badge")).to_have_text(["cancelling"] * 2)
    sent = [row["item"] for row in db.execute("select item from noeta.inbox where task_id = 't' order by seq")]
    assert [item.get("when", item.get("turn_only")) for item in sent] == ["next_turn", "now", True, False]

    page.get_by_role("tab", name="Conversation").focus()
    for shown in ["ModelReplied", "unread", "nudge"]:
        page.keyboard.press("ArrowRight")
        expect(page.get_by_role("tabpanel")).to_contain_text(shown)


def test_text_from_tasks_is_never_markup_and_fits_a_phone(visit, address, db):
    arguments = {MARKUP: "x" * 400, "command": "rm \u202etxt.a", "cents": 10**25 + 1}
    call = {"type": "call", "name": MARKUP, "arguments": MARKUP}
    events = [
        {"type": "MessageAdded", "data": {"text": MARKUP}},
        {"type": "ModelReplied", "data": {"parts": [{"type": "text", "text": MARKUP}, call]}},
        {"type": MARKUP},
    ]
    hand_back(
        db, MARKUP, *events, labels={"title": MARKUP}, wait=approval(prompt=MARKUP, tool=MARKUP, arguments=arguments)
    )
    page = visit(address, viewport=PHONE, color_scheme="dark")
    expect(page.locator(".call")).to_contain_text("10000000000000000000000001")
    expect(page.locator(".call")).to_contain_text("rm \\u202etxt.a")
    for place in ["#/", "#/tasks", f"#/task?{urlencode({'id': MARKUP})}"]:
        page.goto(address + place)
        expect(page.get_by_role("link", name=MARKUP).first).to_be_visible()
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    button(page, "Deny").click()
    expect(page.get_by_text("Denied by you")).to_be_visible()


def test_tasks_are_searched_filtered_paged_and_charted(visit, address, db):
    hand_back(db, "stuck", park={"reason": "because"})
    db.execute("select noeta.start('report', task_id => 'report-' || n, queue => 'slow') from generate_series(1, 60) n")
    page = visit(address, "#/tasks")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    expect(page.locator(".charts")).to_contain_text(re.compile("60 ready.*61 started"))
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(11)
    page.get_by_label("Search").fill("REPORT-6")
    expect(rows).to_have_text([re.compile("report-60"), re.compile("report-6")])
    page.get_by_label("State").select_option("stopped")
    expect(page.get_by_text("No task matches")).to_be_visible()
    page.get_by_label("Search").clear()
    page.reload()
    expect(rows).to_have_text([re.compile("stuck")])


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


def test_a_conversation_drops_what_a_rewind_forgets_and_shows_a_retry(visit, address, db, client):
    chat = ByHand(db)
    chat.turn("Hello", "An old reply")
    page = visit(address, "#/task?id=t")
    log = page.get_by_role("log")
    expect(log).to_contain_text("An old reply")
    client.rewind("t", client.transcript("t")[1].seq)
    client.retry("t")
    expect(log).to_contain_text(re.compile(r"Hello\s*Retried"))
