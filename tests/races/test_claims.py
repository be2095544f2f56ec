"""One holder at a time, and the calls that promise never to wait."""

from datetime import timedelta

import pytest

from tests.races.kernel import EFFECT, GO, outcome


def ids(claims):
    return [claim["task_id"] for claim in claims]


def test_an_append_blocked_on_a_reclaim_is_fenced(a, race, skip_ahead):
    old = a.running("t")
    skip_ahead(61)
    new, refused = race(lambda k: k.claim("t", "other"), lambda k: k.append(old, "late"))
    assert new["epoch"] > old["epoch"]
    assert refused == "NT003"
    assert a.story("t") == ["TaskCreated", "StepAttemptAbandoned"]


def test_a_reclaim_skips_an_append_in_progress_and_later_sees_its_effect(a, impatient, skip_ahead):
    old = a.running("t")
    with a.conn.transaction():
        a.append(old, "paying", begin=EFFECT)
        skip_ahead(61)
        assert impatient.claim("t") is None
        assert impatient.task("t")["epoch"] == old["epoch"]
    assert impatient.claim("t") is None
    assert a.task("t")["stopped"] == "effect_in_flight"


def test_a_lease_that_lapses_while_an_append_is_blocked_fences_it(a, race, skip_ahead):
    claim = a.running("t")
    _, refused = race(lambda k: k.signal("t"), lambda k: k.append(claim, "late"), meanwhile=lambda: skip_ahead(61))
    assert refused == "NT003"


def test_two_claims_at_once_share_the_queue(a, impatient):
    for task_id in "wxyz":
        a.start(task_id, "q")
    with a.conn.transaction():
        assert ids(a.claims("q", 2)) == ["w", "x"]
        assert ids(impatient.claims("q")) == ["y", "z"]
    assert impatient.claims("q") == []


def test_claim_skips_a_task_that_a_delivery_holds_and_next_due_says_to_retry(a, impatient):
    a.start("x", "q")
    a.start("y", "q")
    with a.conn.transaction():
        a.signal("x")
        assert ids(impatient.claims("q", 1)) == ["y"]
        assert impatient.value("next_due", "q") <= timedelta(0)
    assert len(impatient.claim("q")["inputs"]) == 1


def test_sweep_skips_a_task_that_a_delivery_holds(a, impatient, skip_ahead):
    a.running("x")
    a.running("y")
    skip_ahead(61)
    with a.conn.transaction():
        a.signal("x")
        assert impatient.call("sweep") == [{"lapsed": 1, "due": 0}]
    assert (a.status("x"), a.status("y")) == ("running", "ready")


@pytest.mark.parametrize("held", ["parent", "grandchild"])
def test_claim_skips_a_seal_that_must_tell_a_locked_task(a, impatient, skip_ahead, held):
    child = a.spawn(a.running("parent"), "child", unattended=True)
    a.spawn(child, "grandchild")
    a.append(child, begin=EFFECT)
    skip_ahead(61)
    a.start("younger", "child")

    with a.conn.transaction(force_rollback=True):
        a.signal(held)
        assert ids(impatient.claims("child", 1)) == ["younger"]
        assert impatient.story("child") == ["TaskCreated"]

    assert impatient.claims("child") == []
    assert a.task("child")["error"]["code"] == "needs_human"
    assert (a.inbox("parent"), a.inbox("grandchild")) == (["ChildEnded"], ["Cancel"])


def test_a_redrive_needs_no_lock_on_the_parent(a, impatient, skip_ahead):
    a.spawn(a.running("parent"), "child", unattended=True)
    skip_ahead(61)
    with a.conn.transaction():
        a.signal("parent")
        assert impatient.claim("child")["seals"] == 1


def test_append_many_refuses_only_the_appends_whose_rows_are_busy(a, impatient):
    parent = a.running("parent")
    claims = [parent, a.spawn(parent, "child"), a.running("free")]
    with a.conn.transaction():
        a.signal("parent")
        rows = impatient.complete_many(claims)
    assert [(row["status"], row["error_code"]) for row in rows] == [(None, "55P03"), (None, "55P03"), ("ended", None)]


@pytest.mark.parametrize("rollback", [False, True], ids=["commit", "rollback"])
def test_renew_outlasts_a_delivery_that_holds_the_row_for_many_leases(a, impatient, skip_ahead, rollback):
    claim = a.running("t")
    with a.conn.transaction(force_rollback=rollback):
        a.signal("t")
        for _ in range(3):
            skip_ahead(40)
            assert impatient.renew(claim)["held"]

    assert impatient.claim("t") is None
    assert impatient.renew(claim)["unread"] is not rollback
    assert a.append(claim, "step")["status"] == "running"
    skip_ahead(61)
    assert impatient.claim("t")["seals"] == 1


def test_renew_outlasts_a_stream_of_deliveries(a, impatient, skip_ahead):
    claim = a.running("t")
    for _ in range(3):
        skip_ahead(40)
        with a.conn.transaction():
            a.signal("t")
            assert impatient.renew(claim)["held"]
    assert len(a.take(claim)["inputs"]) == 3


@pytest.mark.parametrize("beside_a_delivery", [False, True])
def test_a_renewal_that_has_yet_to_commit_keeps_a_reclaim_off(a, b, skip_ahead, beside_a_delivery):
    claim = a.running("t")
    skip_ahead(40)
    with b.conn.transaction():
        with a.conn.transaction():
            if beside_a_delivery:
                a.signal("t")
            assert b.renew(claim)["held"]
        skip_ahead(40)
        assert a.claim("t") is None
    assert a.claim("t") is None
    assert b.append(claim, "step")["status"] == "running"


def test_renew_does_not_wait_for_the_reclaim_that_beat_it(a, impatient, skip_ahead):
    old = a.running("t")
    skip_ahead(61)
    with a.conn.transaction():
        a.claim("t", "other")
        assert not impatient.renew(old)["held"]


def test_a_renewal_beside_the_row_does_not_prolong_the_next_claim(a, b, skip_ahead):
    old = a.running("t")
    with a.conn.transaction():
        a.signal("t")
        b.renew(old, "1 day")
    a.append(old, wait=GO)
    a.claim("t")
    skip_ahead(61)
    assert a.claim("t")["seals"] == 1


JUDGES = {
    "claim": lambda k, claim: k.claim("t", "other"),
    "sweep": lambda k, claim: k.call("sweep"),
    "append": lambda k, claim: k.append(claim, "step"),
}


@pytest.mark.parametrize("judge", JUDGES)
def test_an_old_snapshot_must_retry_rather_than_miss_a_renewal_beside_the_row(a, b, db, skip_ahead, judge):
    claim = a.running("t")
    for _ in ("the first such renewal", "a later one"):
        skip_ahead(2)
        with b.snapshot():
            with db.transaction(force_rollback=True):
                db.execute("select noeta.signal('t', 'go')")
                assert a.renew(claim)["held"]
            skip_ahead(59)
            assert outcome(JUDGES[judge], b, claim) == "40001"
        skip_ahead(-59)
    assert a.append(claim, "step")["status"] == "running"


def test_under_repeatable_read_a_lease_that_has_lapsed_is_reclaimed(a, b, skip_ahead):
    old = a.running("t")
    skip_ahead(61)
    with b.snapshot():
        new = b.claim("t", "other")
    assert (new["seals"], a.renew(old)["held"], a.renew(new)["held"]) == (1, False, True)
