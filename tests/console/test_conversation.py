"""A task's conversation."""

import json
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.support import until
from tests.support.by_hand import ByHand
from tests.support.console import MARKUP, PHONE, approval, button, hand_back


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


def test_a_conversation_drops_what_a_rewind_forgets_and_shows_a_retry(visit, address, db, client):
    chat = ByHand(db)
    chat.turn("Hello", "An old reply")
    page = visit(address, "#/task?id=t")
    log = page.get_by_role("log")
    expect(log).to_contain_text("An old reply")
    client.rewind("t", client.transcript("t")[1].seq)
    client.retry("t")
    expect(log).to_contain_text(re.compile(r"Hello\s*Retried"))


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
