"""The page of what waits for a person, and its cards."""

import json
import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.support import until
from tests.support.console import PHONE, agree, approval, button, hand_back


def card(page, task_id):
    return page.locator("article").filter(has=page.locator(f'header a[href="#/task?id={task_id}"]'))


def go_on(db, task_id, *events, **patch):
    """Do as a worker would that took a task up, and handed it back."""
    [claim] = [row for row in db.execute("select * from noeta.claim('w', 'default', 50)") if row["task_id"] == task_id]
    db.execute("select noeta.append(%s, %s, %s, %s)", [task_id, claim["epoch"], json.dumps(events), json.dumps(patch)])


def test_a_call_is_edited_and_a_question_answered_by_keyboard_with_a_real_worker(visit, address, client, shop):
    page = visit(address)
    client.start("support", "It leaks.", "ticket")
    expect(page.locator(".call")).to_have_text(re.compile("refund.*order.*4127.*amount.*79.5"))
    until(lambda: page.keyboard.press("Tab") or page.evaluate("document.activeElement.textContent") == "Edit arguments")
    page.keyboard.press("Enter")
    editor = page.get_by_label("with these arguments")
    expect(editor).to_be_focused()
    given = editor.input_value()
    for typed, complaint in [(given[:-1], "not valid JSON"), ("[]", "must be a JSON object")]:
        editor.fill(typed)
        button(page, "Allow as edited").press("Enter")
        expect(page.get_by_text(complaint)).to_be_visible()
    editor.fill(given.replace("79.5", "40").replace('"It leaks"', "\u201cHalf\u201d"))
    page.get_by_label("A note").fill("Only half.\nIt is old.")
    button(page, "Allow as edited").press("Enter")
    expect(page.get_by_text("Allowed with changes by you")).to_be_focused()
    answer = client.answer("ticket", "call-3", "deny")
    edit = {"order": 4127, "amount": 40, "reason": "Half"}
    assert (answer.on_behalf_of, answer.data) == ("Ada", {"arguments": edit, "note": "Only half.\nIt is old."})
    assert until(lambda: [event.data["shown"] for event in client.events("ticket") if event.type == "CallEdited"])

    client.start("pickup", task_id="pickup")
    button(page, "Answer").press("Enter")
    expect(page.get_by_text("Each question needs an answer")).to_be_visible()
    page.keyboard.press("ArrowDown")
    expect(page.get_by_label("Wednesday")).to_be_checked()
    page.get_by_label("Something else").press_sequentially("Friday,\nnoon,")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("back door")
    page.keyboard.press("Control+Enter")
    assert client.result("pickup", 20) == "Friday,\nnoon,\nback door"

    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    button(page, "Clear what is settled").click()
    expect(page.locator("article")).to_have_count(0)


def test_among_hundreds_any_card_is_found_and_paging_skips_none(visit, address, db, client):
    options = [{"tenant": "acme"}, {"tenant": "globex"}]
    client.start_many({"kind": "refund", "task_id": f"a287f-{n}x", "options": options[n % 2]} for n in range(300))
    claims = {row["task_id"]: row["epoch"] for row in db.execute("select * from noeta.claim('w', 'default', 300)")}
    for n in range(300):
        wait = approval(prompt=f"Refund {n}?", arguments={"order": 1000 + n, "to": "Zo\u00eb O'Neil" if n == 9 else n})
        wait |= {"until": "2999-01-01T00:00:00Z"} if n == 150 else {}
        id = f"a287f-{n}x"
        db.execute("select noeta.append(%s, %s, patch => %s)", [id, claims[id], json.dumps({"wait": wait})])
    hand_back(db, "payout", park={"reason": "Stuck"})

    page = visit(address, "#/?utm_source=mail&order=bad")
    titles = page.locator("article h2")
    expect(page.get_by_text("1 to 25 of 301 open")).to_be_visible()
    for n in range(3):
        client.answer(f"a287f-{n}x", "r", "allow")
    expect(page.locator("article.settled")).to_have_count(3)
    page.get_by_role("link", name="Next").click()
    expect(titles).to_have_text([f"Refund {n}?" for n in range(25, 50)])
    page.get_by_role("link", name="Previous").press("Enter")
    expect(titles.first).to_have_text("Refund 3?")

    for typed, found in {" ORDER #1287 ": 287, "287": 287, "zo\u00cb o\u2019neil": 9, "A287F-42X": 42}.items():
        page.get_by_label("Search").fill("(.* \\ %s")
        expect(page.get_by_text("Nothing open matches")).to_be_visible()
        page.get_by_label("Search").fill(typed)
        expect(titles).to_have_text([f"Refund {found}?"])
    page.get_by_label("Search").clear()
    button(page, "Stopped 1").click()
    expect(titles).to_have_text(["Stuck"])
    button(page, "Approvals 297").click()
    page.get_by_label("Tenant").select_option("acme")
    page.get_by_label("Order").select_option("expiring")
    expect(titles.first).to_have_text("Refund 150?")
    page.get_by_label("Order").select_option("newest")
    page.reload()
    expect(page.get_by_text("1 to 25 of 148 open match")).to_be_visible()
    expect(titles.first).to_have_text("Refund 298?")
    page.get_by_label("Task kind").select_option("payout")
    expect(button(page, "All 0")).to_be_visible()


def test_each_interrupted_step_has_its_own_choices_and_a_warning(visit, address, db, client):
    client.start("payout", {"order": 287}, "t")
    steps = [{"id": id, "name": "charge", "effect": True} for id in "abc"]
    calls = [{"type": "call", "call_id": id, "name": "charge", "arguments": f'{{"card":"{id}"}}'} for id in "abc"]
    go_on(db, "t", {"type": "ModelReplied", "data": {"parts": calls}}, park={"reason": "r", "in_doubt": steps})
    page = visit(address)
    first, second, third = (page.locator(".doubt").filter(has_text=f'"card": "{id}"') for id in "abc")
    expect(page.locator(".input pre")).to_have_js_property("textContent", '{\n  "order": 287\n}')
    expect(page.locator("article .primary")).to_have_count(0)

    for typed, complaint in [(" ", "Enter what the step returned"), ('{"id": 1', "looks like JSON")]:
        second.get_by_role("textbox").fill(typed)
        button(second, "It happened").click()
        expect(page.get_by_text(complaint)).to_be_visible()
    second.get_by_role("textbox").fill("paid by hand")
    button(second, "It happened").click()
    for words in ["Did charge (b) take", '"card": "b"', "this text:paid by hand"]:
        expect(page.get_by_role("dialog")).to_contain_text(words)
    agree(page, "Use this result")
    expect(second).to_contain_text("Resumed by you")

    client.resume("t", activity="a", on_behalf_of="Bo")
    expect(first).to_contain_text("Resumed by Bo, to run it again")
    button(third, "Run it again").click()
    expect(page.get_by_role("dialog")).to_contain_text("twice")
    page.keyboard.press("Enter")
    third.get_by_role("textbox").fill('{"id": 12345678901234567891}')
    button(third, "It happened").press("Enter")
    agree(page, "Use this result")
    expect(page.locator("article.settled .outcome").last).to_contain_text("Resumed with the choices above")
    sent = [row["item"] for row in db.execute("select item from noeta.inbox order by seq")]
    assert [(item["resume"]["settles"], item["resume"]["data"], item["on_behalf_of"]) for item in sent] == [
        (["b"], "paid by hand", "Ada"),
        (["a"], None, "Bo"),
        (["c"], {"id": 12345678901234567891}, "Ada"),
    ]


def test_a_closed_card_says_what_closed_it_and_who(visit, address, db, client):
    far = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    asking = {"on": "any", "of": [approval() | {"until": far}, {"on": "input"}]}
    names = ["cancelled", "expired", "withdrawn", "steered", "stopping", "ended", "purged"]
    for name in names:
        hand_back(db, name, wait=asking)
    hand_back(db, "parent", children=[{"task_id": "child", "kind": "helper"}], wait={"on": "input"})
    go_on(db, "child", wait=approval())
    for name in ["halted", "fickle"]:
        hand_back(db, name, children=[{"task_id": f"of-{name}", "kind": "helper"}], wait={"on": "input"})
        go_on(db, f"of-{name}", wait=approval())
    for name in ["woken", "dropped"]:
        hand_back(db, name, park={"reason": "r"})
    page = visit(address)
    expect(page.locator("article")).to_have_count(12)
    expect(card(page, "child").locator(".context")).to_have_text("for parent")
    page.route("**/ui/attention*", lambda route: route.abort())
    expect(page.get_by_text("Reconnecting")).to_be_visible()

    client.stop_turn("steered", on_behalf_of="Di")
    go_on(db, "steered", wait={"on": "input"})
    for name, patch in {
        "expired": {"wait": approval() | {"until": datetime.now(UTC).isoformat()}},
        "withdrawn": {"wait": {"on": "input"}},
        "stopping": {"park": {"reason": "r"}},
        "ended": {"end": {"outcome": "failed"}},
    }.items():
        client.say(name, "Hello")
        go_on(db, name, **patch)
    for name, events in {"halted": [], "fickle": [{"type": "ModelCalled"}]}.items():
        client.stop_turn(name, on_behalf_of="Gus")
        go_on(db, name, *events, deliver=[{"task_id": f"of-{name}", "item": {"type": "Cancel"}}])
    client.say("woken", "Go on")
    client.cancel("cancelled", "A duplicate", on_behalf_of="Bo")
    client.cancel("parent", on_behalf_of="Cy")
    client.cancel("dropped", on_behalf_of="Flo")
    for name in ["withdrawn", "expired", "woken"]:
        client.cancel(name, on_behalf_of="Someone later")
    client.purge("purged")

    page.unroute("**/ui/attention*")
    for name, words in {
        "cancelled": "Cancelled by Bo, .*: A duplicate",
        "child": "Cancelled with parent by Cy",
        "of-halted": "Cancelled when the turn of halted was stopped by Gus",
        "of-fickle": "Cancelled by task fickle",
        "expired": "Expired with no answer",
        "withdrawn": "Withdrawn by its task",
        "steered": "Withdrawn when its turn was stopped by Di",
        "stopping": "Closed with no answer when its task stopped",
        "ended": "Its task failed with no answer",
        "purged": "Its task has been deleted",
        "woken": "Woken with a message by database role .*: Go on",
        "dropped": "Cancelled by Flo",
    }.items():
        expect(card(page, name).first.locator(".outcome").last).to_have_text(re.compile(f"^{words}"))


def test_a_double_tap_presses_nothing_else_and_always_says_what_it_covers(visit, address, db, client):
    for name in "ab":
        hand_back(db, name, wait=approval(tool="refund", arguments={}))
    page = visit(address, viewport=PHONE, has_touch=True)
    button(card(page, "a"), "Deny").tap()
    expect(page.locator("article.settled")).to_be_visible()
    # The page itself taps, since nothing outside it could be sure to be quick enough.
    page.evaluate("""async () => {
      const tap = (target, at) => target.dispatchEvent(
        new MouseEvent("click", { bubbles: true, cancelable: true, detail: 1, clientX: at.x + 5, clientY: at.y + 5 })
      );
      const clear = document.querySelector(".tally button"), place = clear.getBoundingClientRect();
      tap(clear, place);
      tap(document.querySelector("article a"), place);
      const cards = document.querySelector(".cards");
      await new Promise((moved) => new MutationObserver(moved).observe(cards, { childList: true }));
      const allow = document.querySelector(".primary");
      tap(allow, allow.getBoundingClientRect());
    }""")
    assert page.url.endswith("#/")

    button(page, "Always allow…").tap()
    expect(page.get_by_role("dialog")).to_contain_text("whatever the arguments")
    assert len(client.requests("b")) == 1
    agree(page, "Always allow")
    expect(page.get_by_text("Always allowed by you")).to_be_visible()


def test_whoever_is_second_is_told_who_was_first_and_no_button_moves(visit, address, db, client):
    for name in "ab":
        hand_back(db, name, wait=approval(prompt=f"Do {name}?"))
    watching, cut_off = visit(address, viewport=PHONE), visit(address)
    below = button(watching, "Allow").last
    expect(button(cut_off, "Allow")).to_have_count(2)
    expect(button(watching, "Allow")).to_have_count(2)
    place = below.bounding_box()
    cut_off.route("**/ui/attention*", lambda route: route.abort())
    expect(cut_off.get_by_text("Reconnecting")).to_be_visible()

    client.answer("a", "r", "deny", data="For a long reason. " * 9, on_behalf_of="Bo")
    expect(watching.get_by_text("Denied by Bo")).to_be_visible()
    assert below.bounding_box() == place
    button(cut_off, "Allow").first.click()
    expect(cut_off.get_by_text("Too late. Denied by Bo")).to_be_visible()

    cut_off.route("**/answer", lambda route: route.abort())
    button(card(cut_off, "b"), "Allow").press("Enter")
    expect(card(cut_off, "b").get_by_role("alert")).to_contain_text("cannot be reached")
    cut_off.unroute("**/ui/attention*")
    expect(card(cut_off, "b").get_by_role("alert")).to_contain_text("The connection is back")


def test_an_answer_whose_reply_comes_after_the_news_of_it_is_still_ones_own(visit, address, db):
    hand_back(db, "t", wait=approval())
    page, held = visit(address), []
    page.route("**/answer", lambda route: held.append((route, route.fetch())))
    button(page, "Allow").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    until(lambda: page.evaluate("true") and held)
    expect(page.locator(".outcome")).to_have_text("Sending your choice…")
    [(route, response)] = held
    route.fulfill(response=response)
    expect(page.locator(".outcome")).to_have_text(re.compile("^Allowed by you"))


def test_a_stale_card_does_not_settle_the_next_stop(visit, address, db, client):
    hand_back(db, "t", park={"reason": "first"})
    page = visit(address)
    expect(page.get_by_role("heading", name="first")).to_be_visible()
    page.route("**/ui/attention*", lambda route: route.abort())
    expect(page.get_by_text("Reconnecting")).to_be_visible()

    def overtake(route):
        client.resume("t", on_behalf_of="Bo")
        go_on(db, "t", park={"reason": "second"})
        route.continue_()

    page.route("**/resume", overtake)
    button(page, "Run it again").click()
    agree(page, "Run it again")
    expect(page.get_by_text("Too late. Resumed by Bo")).to_be_visible()
    assert client.task("t").stopped == "second"
    page.unroute("**/ui/attention*")
    button(page, "Cancel task").click()
    agree(page, "Cancel task")
    expect(page.get_by_text("Cancelled by you")).to_be_visible()


def test_a_question_shows_its_detail_and_may_take_several_choices_or_json(visit, address, db, client):
    question = {"id": "q", "question": "Which?", "multiSelect": True, "options": [{"label": each} for each in "ABC"]}
    detail = {"questions": [question], "customer": "Acme"}
    hand_back(db, "t", wait={"on": "question", "ids": ["r"], "detail": {"r": detail}})
    free = {"questions": [{"id": "q", "question": "Go on?"}], "free": True}
    for name, detail in {"words": free, "typed": free | {"response_schema": {"type": "boolean"}}}.items():
        hand_back(db, name, wait={"on": "question", "ids": ["r"], "detail": {"r": detail}})
    page = visit(address)
    expect(card(page, "t").locator(".call")).to_have_text("customerAcme")
    for label in "AC":
        page.get_by_label(label, exact=True).check()
    page.get_by_label("Something else").fill("D")
    button(card(page, "t"), "Answer").click()
    expect(page.get_by_role("status").filter(has_text="Answered by you")).to_contain_text("A, C, D")

    card(page, "words").get_by_label("Your answer").fill("false")
    button(card(page, "words"), "Answer").press("Enter")
    expect(card(page, "words")).to_contain_text("Answered by you")
    for typed, reply in {"no": "not valid JSON", "null": "cannot be null", "false": "Answered by you"}.items():
        card(page, "typed").get_by_label("Your answer").fill(typed)
        button(card(page, "typed"), "Answer").press("Enter")
        expect(card(page, "typed")).to_contain_text(reply)
    assert client.answer("words", "r", data="late").data["answers"]["q"]["other"] == "false"
    assert client.answer("typed", "r", data="late").data is False
