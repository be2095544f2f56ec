"""The page of one task."""

import json
import re
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from noeta_pg.testing._workers import in_background
from tests.console import billing
from tests.console.crowds import fail, start
from tests.support.console import MARKUP, PHONE, TOKEN, agree, button, hand_back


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


@pytest.fixture
def worker(dsn):
    billing.rates.clear()
    billing.done.clear()
    with in_background(billing.app, dsn, ["default"], lambda: datetime.now(UTC)):
        yield


def open_task(page, task_id, **parameters):
    page.goto(f"{page.url.partition('#')[0]}#/task?{urlencode({'id': task_id, **parameters})}")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def test_a_failure_is_explained_at_the_top_and_can_be_retried_or_forked_there(visit, address, client, db, worker):
    client.start("invoice", {"currency": "EUR", "amount": 20, "note": MARKUP}, task_id="t", options={"tenant": "acme"})
    page = visit(address, "#/task?id=t", name=None)
    failure = region(page, "Why it ended")
    expect(failure.get_by_role("heading")).to_have_text("KeyError")
    for shown in ["'EUR'", "stepconvert", '"amount": 20', MARKUP, "billing.py"]:
        expect(failure).to_contain_text(shown)
    traceback = failure.get_by_role("group", name="Traceback")
    expect(traceback).to_contain_text('[order["currency"]]')
    expect(traceback).not_to_contain_text("_steps.py")
    traceback.get_by_text(re.compile("frames? in")).first.click()
    expect(traceback).to_contain_text("_steps.py")
    expect(page.locator("aside")).to_contain_text(re.compile("stageconverting.*tenantacme"))

    billing.rates["EUR"] = 2
    button(failure, "Fork…").click()
    agree(page, "Fork")
    page.get_by_label("Your name").fill("Ann")
    agree(page, "Use this name")
    expect(page.locator("aside")).to_contain_text(re.compile(r"forked fromt, before event \d+, by Ann.*result40"))
    assert billing.done == ["reserve"]

    page.go_back()
    del billing.rates["EUR"]
    button(failure, "Retry").click()
    expect(page.get_by_role("dialog")).to_contain_text("It goes on from the step “convert”")
    agree(page, "Retry")
    expect(region(page, "Timeline")).to_contain_text("Retried by Ann")
    expect(failure).to_contain_text("KeyError")
    assert billing.done == ["reserve"]

    billing.rates["EUR"] = 3
    button(failure, "Retry from a step…").click()
    page.get_by_label("Go on from").select_option(label="reserve (step 0)")
    agree(page, "Retry")
    expect(region(page, "Timeline")).to_contain_text("Retried from step reserve by Ann")
    expect(page.locator("aside")).to_contain_text("result60")
    assert billing.done == ["reserve", "reserve"]

    client.start("month_end", task_id="parent")
    open_task(page, "parent")
    expect(failure).to_contain_text(re.compile("ChildFailed.*began ininvoice .*, step convertKeyError: 'XYZ'"))
    failure.locator("dd a").click()
    expect(failure).to_contain_text("A child is retried with its root, month_end")
    expect(button(failure, "Retry")).to_have_count(0)

    frames = [f'  File "/venv/site-packages/{name}.py", line 1, in f\n    f()\n' for name in ("noeta_pg/x", "shop/pay")]
    error = {"type": "OSError", "message": "down", "traceback": f"Traceback:\n{''.join(frames)}OSError: down"}
    for task_id in ["installed", "."]:
        start(db, task_id, queue="installed")
    fail(db, error, queue="installed")
    open_task(page, "installed")
    expect(traceback).to_contain_text(re.compile("1 frame in a library.*shop/pay.py"))
    failure.get_by_role("link", name="Failures like this one").click()
    expect(page.get_by_label("Error", exact=True)).to_have_value("OSError")
    open_task(page, ".")
    expect(page.get_by_role("main")).to_contain_text("A browser cannot reach the id “.”")


def test_a_task_says_what_holds_it_up(visit, address, client, db, worker):
    client.start("batch", 30, task_id="batch")
    for kind in ["throttled", "patient", "mistyped"]:
        client.start(kind, task_id=kind)
    for task_id in ["first", "second"]:
        client.start("k", task_id=task_id, queue="keyed", options={"concurrency": {"key": "printer", "limit": 1}})
    db.execute("select from noeta.claim('doomed', 'keyed', lease => '1 h')")

    client.start("old", task_id="misfit", queue="deploy")
    for code in ["first", "second"]:
        db.execute(
            "select from noeta.claim('w', 'deploy', kinds => '{old}', options => %s)", [json.dumps({"code": code})]
        )
    park = json.dumps({"park": {"reason": "code_changed", "text": "It does not fit.", "code": "first"}})
    db.execute("update noeta._worker set until = 'infinity' where queue = 'deploy'")
    db.execute("select noeta.append(task_id, epoch, '[]', %s) from noeta.tasks where task_id = 'misfit'", [park])
    db.execute("select noeta.schedule('nightly', 'report', '@yearly')")
    scheduled = db.execute("select noeta.run_schedule('nightly') as id").fetchone()["id"]

    page = visit(address, "#/task?id=batch")
    children = region(page, "Children")
    expect(children).to_contain_text("30 children2 waiting28 completed")
    expect(children).to_contain_text(re.compile("Held up by its descendant ledger .*No worker serves .* queue books"))
    expect(children.get_by_role("listitem")).to_have_text(["waitinglineline-3", "waitinglineline-7"])
    expect(children.get_by_role("link", name="28 completed")).to_have_attribute(
        "href", "#/tasks?parent_id=batch&state=completed"
    )
    children.get_by_role("link", name="ledger-7").click()
    expect(page.locator(".ancestors").get_by_role("link")).to_have_text(["batch", "line"])

    open_task(page, scheduled)
    expect(page.get_by_role("link", name="nightly")).to_have_attribute("href", "#/schedules?search=nightly")

    open_task(page, "mistyped")
    button(page, "Cancel task").click()
    agree(page, "Cancel task")
    for task_id, why in {
        "mistyped": "Cancelled by Ada .*No worker of the queue default has the kind mistyped",
        "misfit": "Its log did not fit the code of the worker that tried it",
        "throttled": "It is held back by a throttle",
        "patient": "convert failed, and is tried again in .* KeyError: 'XYZ'",
        "second": "held back by its concurrency key printer, whose limit of 1 is taken by first",
        "first": "Worker doomed is running it",
    }.items():
        open_task(page, task_id)
        expect(region(page, "Why")).to_contain_text(re.compile(why))
    db.execute("update noeta._task set lease_until = now() where task_id = 'first'")
    with db.transaction():
        db.execute("select from noeta._task where task_id = 'first' for update")  # The live worker would sweep it.
        expect(region(page, "Why")).to_contain_text("Its worker, doomed, went silent")
        expect(page.get_by_role("heading", level=1)).to_contain_text("worker lost")
        expect(region(page, "Timeline")).to_contain_text("worker lost")
        page.goto(f"{address}#/tasks?state=running&queue=keyed")
        expect(page.locator("tbody .badge")).to_have_text("worker lost")


def test_any_part_of_a_long_log_is_one_action_away_and_stays_in_the_address(visit, address, db):
    call = {"type": "ModelReplied", "data": {"parts": [], "model": "m", "usage": {"input_tokens": 7}, "cost": 0.25}}
    large = {"type": "StepFinished", "data": {"name": "fetch", "result": {"ok": True, "page": "x" * 9_000 + "END"}}}
    hand_back(db, "t", large, *[{"type": "Noted"}] * 9_995, call, call, wait={"on": "input"})
    page = visit(address, "#/task?id=t&tab=log", viewport=PHONE)
    log = page.get_by_role("tabpanel")
    expect(log).to_contain_text("9,901 to 10,000 of 10,000")
    expect(page.locator("aside")).to_contain_text("m$0.50 for 14 tokens in 2 calls")
    assert page.locator("aside").bounding_box()["y"] < log.bounding_box()["y"]

    for typed, shown in [("20000", "Give a number from 1 to 10,000."), (" #5,000 ", "5,000 to 5,099 of")]:
        page.get_by_label("Go to event").fill(typed)
        page.keyboard.press("Enter")
        expect(log).to_contain_text(shown)
    page.reload()
    expect(log).to_contain_text("5,000 to 5,099 of")

    button(log, "Start").click()
    log.get_by_text('fetch → {"ok": true').click()
    button(log, "Cut short. Load all of it").click()
    expect(log.locator("pre")).to_contain_text("END")
    assert '\n    "ok": true,\n' in log.locator("pre").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

    button(log, "End").click()
    db.execute("select noeta.signal('t', 'go'); select from noeta.claim('w')")
    expect(log).to_contain_text("9,903 to 10,002 of 10,002")
    expect(region(page, "Timeline")).to_contain_text("This covers events 3 to 10,002")
    page.get_by_role("tab", name="Log").press("ArrowRight")
    expect(page.get_by_role("tabpanel", name="Inbox")).to_contain_text("Externalgo")
    assert "tab=inbox" in page.url
    button(page, "Earlier time").click()
    expect(region(page, "Timeline")).to_contain_text("This covers events 1 to 2")
