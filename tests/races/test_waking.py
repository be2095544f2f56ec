"""No delivery falls into the gap between a worker's last look at the inbox and its wait."""

import pytest

from tests.races.kernel import APPROVAL, COMPLETED, GO, outcome


def assert_woken_once(kernel):
    assert kernel.status("t") == "ready"
    assert [item["name"] for item in kernel.claim("t")["inputs"]] == ["go"]
    assert kernel.story("t") == ["TaskCreated", "Waiting", "InputTaken", "TaskWoken"]


def test_a_wait_sees_the_delivery_that_it_was_blocked_on(a, race):
    claim = a.running("t")
    _, appended = race(lambda k: k.signal("t"), lambda k: k.append(claim, wait=GO))
    assert appended["status"] == "ready"
    assert_woken_once(a)


def test_a_delivery_meets_the_wait_that_it_was_blocked_on(a, race):
    claim = a.running("t")
    appended, seq = race(lambda k: k.append(claim, wait=GO), lambda k: k.signal("t"))
    assert (appended["status"], seq) == ("waiting", 1)
    assert_woken_once(a)


def test_a_delivery_that_rolls_back_wakes_nobody_and_leaves_no_gap(a, race):
    claim = a.running("t")
    _, appended = race(lambda k: k.signal("t"), lambda k: k.append(claim, wait=GO), rollback=True)
    assert appended["status"] == "waiting"
    assert a.signal("t") == 1


@pytest.mark.parametrize("blocked", [True, False], ids=["blocked", "after the commit"])
@pytest.mark.parametrize("delivery_first", [True, False], ids=["delivery first", "wait first"])
def test_an_old_snapshot_is_told_to_retry_and_loses_no_wake(a, b, race, delivery_first, blocked):
    claim = a.running("t")
    actions = [lambda k: k.signal("t"), lambda k: k.append(claim, wait=GO)]
    first, second = actions if delivery_first else reversed(actions)

    with b.snapshot():
        if blocked:
            _, refused = race(first, second)
        else:
            first(a)
            refused = outcome(second, b)
    assert refused == "40001"

    with b.snapshot():
        second(b)
    assert_woken_once(a)


def test_if_drained_sees_the_delivery_that_it_was_blocked_on(a, race):
    claim = a.running("t")
    _, refused = race(lambda k: k.signal("t"), lambda k: k.append(claim, end={**COMPLETED, "if_drained": True}))
    assert (refused, a.status("t")) == ("NT005", "running")


def test_a_delivery_blocked_on_the_end_is_refused(a, race):
    claim = a.running("t")
    _, refused = race(lambda k: k.append(claim, end={**COMPLETED, "if_drained": True}), lambda k: k.signal("t"))
    assert (refused, a.inbox("t")) == ("NT002", [])


def test_a_delivery_blocked_on_a_claim_is_left_unread_for_the_holder(a, race):
    a.start("t")
    claim, _ = race(lambda k: k.claim("t"), lambda k: k.signal("t"))
    assert claim["inputs"] == []
    assert a.append(claim, wait=GO)["status"] == "ready"


def test_a_take_sees_the_delivery_that_it_was_blocked_on(a, race):
    claim = a.waiting("t", GO, keep=True)
    _, taken = race(lambda k: k.signal("t"), lambda k: k.take(claim))
    assert [item["name"] for item in taken["inputs"]] == ["go"]
    assert a.story("t").count("TaskWoken") == 1


def test_an_answer_blocked_on_the_wait_finds_its_request(a, race):
    claim = a.running("t")
    _, seq = race(lambda k: k.append(claim, wait=APPROVAL), lambda k: k.answer("t", "allow"))
    assert (seq, a.status("t")) == (1, "ready")


def test_an_answer_that_is_blocked_until_past_the_deadline_is_late(a, race, skip_ahead):
    until = a.conn.execute("select to_jsonb(now() + '30 min') as at").fetchone()["at"]
    a.waiting("t", {**APPROVAL, "until": until})
    _, refused = race(
        lambda k: k.signal("t", wake=False), lambda k: k.answer("t", "allow"), meanwhile=lambda: skip_ahead(31)
    )
    assert refused == "NT006"
    assert [item["type"] for item in a.claim("t")["inputs"]] == ["External", "TimerFired"]


def test_an_answer_in_time_beats_the_deadline_however_late_it_commits(a, impatient, skip_ahead):
    until = a.conn.execute("select to_jsonb(now() + '30 min') as at").fetchone()["at"]
    a.waiting("t", {**APPROVAL, "until": until})
    with a.conn.transaction():
        a.answer("t", "allow")
        skip_ahead(31)
        assert impatient.claim("t") is None
    assert [item["type"] for item in impatient.claim("t")["inputs"]] == ["Answer"]
