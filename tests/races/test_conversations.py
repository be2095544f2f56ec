"""Rewinds, stops and totals, against the holder's appends."""

import pytest

from tests.races.kernel import APPROVAL

USED = {"usage": {"input_tokens": 1}, "cost": 1}


@pytest.fixture
def claim(a):
    """The claim of a conversation in its first turn, whose message is at seq 3."""
    a.call("say", a.start("t"), "hello")
    claim = a.claim("t")
    a.log(claim, "MessageAdded", {"inbox_seq": 1})
    return claim


def rewind(kernel):
    return kernel.value("rewind", "t", 3)


def test_an_append_that_comes_after_a_rewind_is_refused(a, race, claim):
    assert race(rewind, lambda b: b.log(claim, "ModelReplied", USED)) == (4, "NT003")
    assert a.value("spent", "t") == {"tokens": 0, "cost": 0}


def test_an_append_that_comes_first_is_forgotten_and_still_paid_for(a, race, claim):
    assert race(lambda a: a.log(claim, "ModelReplied", USED), rewind)[1] == 5
    [again] = a.call("claim", "w", "t", options={"protocol": 2})
    assert [event["type"] for event in again["events"]] == ["TaskCreated", "InputTaken", "TaskRewound"]
    assert again["events"][-1]["data"]["usage"] == {"input_tokens": 1}
    assert a.call("check") == []


def test_a_child_that_is_spawned_as_the_rewind_begins_is_cancelled(a, race, claim):
    children = [{"task_id": "child", "kind": "k"}]
    race(lambda a: a.log(claim, "ChildSpawned", {"child_id": "child"}, children=children), rewind)
    assert a.task("child")["cancelled"]


def test_a_rewind_and_the_end_of_a_child_that_it_cancels_do_not_deadlock(a, pile_up, claim):
    a.log(claim, "ChildSpawned", {"child_id": "child"})
    child = a.spawn(claim, "child")
    rewound, ended = pile_up("child", rewind, lambda b: b.append(child, end={"outcome": "completed"}))
    assert (rewound, ended["status"]) == (5, "ended")


def test_an_answer_that_comes_after_a_rewind_approves_nothing(a, race, claim):
    a.append(claim, wait=APPROVAL)
    assert race(rewind, lambda b: b.answer("t", "allow"))[1] == "NT006"


def test_of_two_rewinds_to_one_entry_the_second_is_refused(race, claim):
    assert race(rewind, rewind) == (4, "22023")


def test_of_two_retries_of_a_turn_the_second_is_refused(a, race, claim):
    a.log(claim, "TurnEnded", {"outcome": "failed"})
    assert race(lambda a: a.value("retry", "t"), lambda b: b.value("retry", "t")) == (5, "22023")


def test_the_holder_hears_of_a_rewind_at_once(a, b, claim):
    b.conn.execute(f"listen {b.value('worker_channel', 'w')}")
    rewind(a)
    assert [heard.payload for heard in b.conn.notifies(timeout=10, stop_after=1)] == ["t"]


def test_a_stop_that_waits_for_the_end_of_its_turn_is_not_delivered(a, race, claim):
    _, stopped = race(lambda a: a.log(claim, "TurnEnded", {}), lambda b: b.value("stop_turn", "t", 1))
    assert (stopped, a.inbox("t")) == (None, ["Say"])


def test_tasks_that_share_a_total_never_wait_for_each_other(a, impatient):
    parent = a.running("t", tenant="acme")
    child = a.spawn(parent, "child")
    a.log(parent, "UsageRecorded", USED)
    with a.conn.transaction():
        a.log(parent, "UsageRecorded", USED)
        impatient.log(child, "UsageRecorded", USED)
    assert a.value("spent", "t") == a.value("spent", tenant="acme") == {"tokens": 3, "cost": 3}


def test_what_is_spent_as_a_tenants_purge_begins_goes_too(a, db, race):
    claim = a.running("t", tenant="acme")
    race(lambda a: a.log(claim, "UsageRecorded", USED), lambda b: b.call("purge_many", {"tenant": "acme"}))
    assert db.execute("table noeta._spent").fetchall() == []
