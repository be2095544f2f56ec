"""The page of one task."""

from playwright.sync_api import expect

from tests.support.console import PHONE, TOKEN, button, hand_back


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
