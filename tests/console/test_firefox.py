"""The console's main jobs, in Firefox. It is slow to start, so they are one tour."""

import pytest
from marionette_driver.keys import Keys

from tests.support import until
from tests.support.by_hand import ByHand, replied, said
from tests.support.console import MARKUP, TOKEN, approval, hand_back
from tests.support.firefox import firefox

CENTS = 10**25 + 1
NEW_LINE = Keys.SHIFT + Keys.ENTER + Keys.SHIFT  # The second lets it go.


@pytest.fixture
def tab(address, tmp_path):
    with firefox(tmp_path) as tab:
        yield tab
        assert tab.faults(address) == []


def sign_in_and_decide(tab, address, db, client):
    hand_back(db, "refund", wait=approval(prompt=MARKUP, tool="refund", arguments={"cents": CENTS}))
    question = {"questions": [{"id": "q", "question": "Where to?"}]}
    hand_back(db, "address", wait={"on": "question", "ids": ["r"], "detail": {"r": question}})
    tab.driver.navigate(address)
    tab.find("input[type=password]").send_keys(TOKEN + Keys.ENTER)
    tab.find("article", str(CENTS))
    tab.find("article h2", MARKUP)
    tab.click("button", "Allow")
    tab.find("dialog input").send_keys("Ada" + Keys.ENTER)
    tab.find("article", "Allowed by you")
    assert client.answer("refund", "r", "deny").on_behalf_of == "Ada"

    tab.find(".question textarea").send_keys(f"1 High Street{NEW_LINE}Zürich")
    tab.click("button", "Answer")
    tab.find("article", "Answered by you")
    assert client.answer("address", "r", "deny").data["answers"]["q"]["other"] == "1 High Street\nZürich"


def search_and_converse(tab, db, client, receipt):
    chat = ByHand(db, "chat-7")
    chat.log(said(chat.say("Hello")), *(replied(f"n{n}") for n in range(30)), begin=[{"id": "reply"}])
    tab.click("nav a", "Tasks")
    tab.find("tbody", "refund")
    tab.find("input[type=search]").send_keys("CHAT-7")
    until(lambda: tab.evaluate("document.querySelectorAll('tbody tr').length") == 1)
    tab.click("tbody a")

    tab.find("[role=log]", "n29")
    chat.stream("| Paid |\n|-|\n| [79.5](https://example.com) |")
    tab.find(".live td", "79.5 (example.com)")
    until(lambda: tab.evaluate("document.querySelector('.conversation').scrollTop") > 500)
    tab.find(".composer textarea").send_keys(f"Two{NEW_LINE}lines")
    tab.click("[role=tab]", "Log")
    tab.find("[role=tabpanel]", "ModelReplied")

    tab.driver.go_back()
    assert tab.find("input[type=search]").get_property("value") == "CHAT-7"
    tab.driver.go_forward()
    tab.driver.refresh()
    tab.find("[role=tab][aria-selected=true]", "Log")
    tab.click("[role=tab]", "Conversation")
    tab.find(".attach input").send_keys(str(receipt))
    tab.find(".composer textarea").send_keys(Keys.ENTER)
    tab.find(".pending", "receipt.txt")
    [queued] = client.transcript("chat-7", pending=True)[-1].data["queued"]
    assert (queued["text"], client.attachment("chat-7", queued["attachments"][0]["id"])) == ("Two\nlines", b"79.5")


def test_the_main_jobs_can_be_done_in_firefox(tab, address, db, client, tmp_path):
    (receipt := tmp_path / "receipt.txt").write_text("79.5")
    sign_in_and_decide(tab, address, db, client)
    search_and_converse(tab, db, client, receipt)
    for name in ["Failures", "Schedules", "Tenants and cost"]:
        tab.click("nav a", name)
        tab.find("h1", name)
