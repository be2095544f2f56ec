"""A task's conversation."""

import base64
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.support import until
from tests.support.by_hand import ByHand, ended, replied, said
from tests.support.console import MARKUP, PHONE, agree, approval, button, hand_back

PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
REPLY = f"""# Refunds

| Order | Paid |
|---|--:|
| {"x" * 90} | 79.5 |

1. See [your bank](https://bank.example@evil.example/pay) and `a<b`
2. ![chart](https://example.com/chart.png) &#x202e;

{MARKUP}"""


def test_a_reply_streams_as_markdown_and_each_result_sits_with_its_call(visit, address, db):
    chat = ByHand(db)
    chat.log(said(chat.say("*As typed*")), begin=[{"id": "reply"}])
    page = visit(address, "#/task?id=t", viewport=PHONE)
    chat.stream("Let me think.", thinking=True)
    chat.stream("| Order |\n|-|")
    expect(page.locator(".live th")).to_have_text("Order")
    expect(page.locator(".thinking")).to_contain_text("Let me think.")

    def result(call_id, content, **more):
        return "ToolFinished", {"call_id": call_id, "name": "pay", "outcome": "ok", "content": content, **more}

    second = result("b", '{"cents":10000000000000000000000001}', arguments={"amount": 5})
    again = [replied("", "a"), result("a", "No.", outcome="denied"), replied("[" * 500)]
    failure = "ModelFailed", {"retry_at": "2999-01-01T00:00:00Z"}
    chat.log(replied(REPLY, "a", "b"), second, result("a", "first"), *again, failure, finish=["reply"])
    tools = page.locator(".tool")
    expect(tools).to_have_text([re.compile(each) for each in ["pay.*first", "pay.*edited.*cents", "pay.*denied"]])
    tools.nth(1).locator("summary").click()
    page.reload()
    shown = ["{}", '{\n  "amount": 5\n}', '{\n  "cents": 10000000000000000000000001\n}']
    until(lambda: tools.locator("pre").all_inner_texts() == shown)

    log = page.get_by_role("log")
    expect(log.get_by_role("cell", name="79.5")).to_have_css("text-align", "right")
    expect(log.get_by_role("link")).to_have_text(["your bank (evil.example)", "Image: chart (example.com)"])
    for words in ["*As typed*", MARKUP, "\\u202e", "shown as written"]:
        expect(log).to_contain_text(words)
    expect(page.get_by_text("Next try: in")).to_be_visible()
    button(log, "As written").first.press("Enter")
    expect(log.locator(".assistant .typed").first).to_have_js_property("textContent", REPLY)
    assert page.locator("main img, main script, .live").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_draft_is_kept_until_it_is_sent_once_and_a_stop_names_its_turn(visit, address, db, client):
    chat = ByHand(db)
    first = chat.say("Begin.")
    chat.log(said(first))
    page = visit(address, "#/task?id=t")
    box = page.get_by_label("Message", exact=True)
    box.fill("Two")
    for composing in [{"isComposing": True}, {"keyCode": 229}]:
        box.dispatch_event("keydown", {"key": "Enter", **composing})
    box.press("Shift+Enter")
    page.keyboard.type("lines")
    page.reload()
    page.route("**/say", lambda route: route.fetch() and route.abort(), times=1)
    box.press("Enter")
    expect(page.locator(".composer .problem")).to_contain_text("cannot be reached")
    box.press("Enter")
    expect(box).to_have_value("")
    box.fill("At once.")
    box.press("Control+Enter")
    expect(page.locator(".pending")).to_have_text([re.compile("next turn.*Two"), re.compile("this turn.*At once")])
    assert [each["text"] for each in client.transcript("t", pending=True)[-1].data["queued"]] == [
        "Two\nlines",
        "At once.",
    ]

    page.route("**/ui/conversation*", lambda route: route.abort())
    chat.log(ended(), said(first + 1))
    button(page.locator(".chat"), "Stop turn").click()
    expect(page.get_by_text("That turn had already ended")).to_be_visible()
    assert client.task("t").inbox_seq == 3

    client.stop_turn("t", on_behalf_of="Bo")
    chat.log(ended("interrupted"), said(first + 2), ended("interrupted"))
    page.clock.set_fixed_time("2999-01-01")
    page.unroute("**/ui/conversation*")
    expect(page.locator(".note")).to_have_text(["The turn was stopped by Bo.", "The turn was stopped."])
    expect(page.locator(".user small").first).to_have_text(re.compile(r"Message · \w+ \d+, \d{4}, "))


def test_files_are_sent_shown_and_saved_and_none_is_opened(visit, address, db, client):
    chat = ByHand(db)
    chat.turn("Hello", "Hi")
    page = visit(address, "#/task?id=t")
    picture = {"name": "kettle.gif", "mimeType": "image/gif", "buffer": PIXEL}
    page.get_by_label("Attach").set_input_files(picture)
    page.reload()
    button(page, "Send now").click()
    expect(page.get_by_text("The reload lost kettle.gif")).to_be_visible()

    others = [
        {"name": "page.png", "mimeType": "image/png", "buffer": MARKUP.encode()},
        {"name": "empty.txt", "mimeType": "text/plain", "buffer": b""},
    ]
    page.get_by_label("Attach").set_input_files([picture, *others])
    button(page, "Send now").press("Enter")
    expect(page.get_by_text("empty.txt was not sent")).to_be_visible()
    button(page, "Remove").last.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator(".pending .file")).to_have_count(2)
    chat.log(said(2))

    expect(page.get_by_role("log").locator(".file")).to_have_count(2)
    button(page, "Show").last.press("Enter")
    expect(page.get_by_text("not a picture")).to_be_visible()
    button(page, "Show").first.press("Enter")
    expect(page.get_by_role("img", name="kettle.gif")).to_have_attribute("width", "1")
    with page.expect_download() as saving:
        page.get_by_role("button", name="page.png").press("Enter")
    assert (saving.value.suggested_filename, saving.value.path().read_text()) == ("page.png", MARKUP)


def test_a_message_is_forked_and_edited_under_a_name_and_a_failed_edit_is_kept(visit, address, db, client):
    chat = ByHand(db)
    chat.turn("Hello", "Hi")
    chat.turn("Cats", "They purr.")
    page = visit(address, "#/task?id=t")
    log, box = page.get_by_role("log"), page.get_by_label("Message", exact=True)
    button(log, "Fork").nth(2).press("Enter")
    agree(page, "Fork")
    expect(box).to_have_value("Cats")
    expect(log.locator(".entry p")).to_have_text(["Hello", "Hi"])
    page.go_back()

    for message in ["Dogs", "Howdy"]:
        expect(box).to_have_value("")
        button(log, "Edit").last.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("What tools have done stays done")
        page.get_by_label("The new message").fill(message)
        agree(page, "Replace it")
        if message == "Dogs":
            expect(page.locator(".entry p")).to_have_text(["Hello", "Hi", "Dogs"])
            page.route("**/say", lambda route: route.abort())
    expect(box).to_have_value("Howdy")
    expect(page.get_by_text("Nothing has been said yet")).to_be_visible()
    names = "select data ->> 'on_behalf_of' as name from noeta.events where type in ('TaskForked', 'TaskRewound')"
    assert {row["name"] for row in db.execute(names)} == {"Ada"}


def test_a_long_conversation_is_read_in_pages_and_the_place_is_kept(visit, address, db, client):
    chat = ByHand(db)
    chat.log(said(chat.say("Count.")), *(replied(f"n{n}") for n in range(1, 249)))
    chat.log(replied("n249", thinking="Hm.\n" * 99))
    page = visit(address, "#/task?id=t")
    texts = page.locator("div.entry p")
    page.get_by_label("Message", exact=True).focus()
    expect(texts.last).to_be_in_viewport()
    page.locator(".thinking summary").click()
    expect(page.locator(".thinking p")).to_be_visible()
    expect(page.locator(".thinking summary")).to_be_in_viewport()
    for label, first, last in [("Earlier", "n50", "n149"), ("First", "Count.", "n99"), ("Later", "n100", "n199")]:
        button(page.locator(".chat"), label).press("Enter")
        expect(texts.first).to_have_text(first)
        expect(texts.last).to_have_text(last)
    page.reload()
    expect(texts.first).to_have_text("n100")

    chat.log(*(replied(f"n{n}") for n in range(250, 400)))
    button(page, "Latest").press("Enter")
    expect(texts.last).to_have_text("n399")
    client.rewind("t", client.transcript("t")[2].seq)
    expect(texts).to_have_text(["Count.", "n1"])
    button(page, "Retry turn").press("Enter")
    agree(page, "Retry turn")
    expect(page.get_by_text("Retried by Ada.")).to_be_visible()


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
