"""The page of what waits for a person, and its cards."""

import re

from playwright.sync_api import expect

from tests.support import until
from tests.support.console import PHONE, approval, button, hand_back


def test_approvals_questions_and_stopped_tasks_are_answered_by_keyboard(visit, address, client, shop):
    page = visit(address)
    client.start("support", "It leaks.", "ticket")
    expect(page.locator(".call")).to_have_text(re.compile("refund.*order.*4127.*amount.*79.5"))
    until(lambda: page.keyboard.press("Tab") or page.evaluate("document.activeElement.textContent") == "Allow")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Allowed by you")).to_be_focused()
    assert client.answer("ticket", "call-3", "deny").on_behalf_of == "Ada"

    client.start("pickup", task_id="pickup")
    button(page, "Answer").press("Enter")
    expect(page.get_by_text("Each question needs an answer")).to_be_visible()
    page.get_by_label("Wednesday").check()
    button(page, "Answer").press("Enter")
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
