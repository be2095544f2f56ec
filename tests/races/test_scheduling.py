"""A concurrency limit is exact, however claims overlap."""

from tests.races.kernel import COMPLETED, outcome

ONE = {"key": "tenant", "limit": 1}


def test_a_claim_that_has_not_committed_counts_and_holds_up_no_other_task(a, impatient):
    a.start("first", "q", concurrency=ONE)
    a.start("second", "other", concurrency=ONE)
    a.start("free", "other")
    with a.conn.transaction():
        assert a.claim("q")
        assert [claim["task_id"] for claim in impatient.claims("other")] == ["free"]
    assert impatient.claims("other") == []


def test_an_old_snapshot_cannot_claim_past_the_limit(a, b):
    a.start("first", "q", concurrency=ONE)
    a.start("second", "other", concurrency=ONE)
    with b.snapshot():
        assert a.claim("q")
        assert outcome(b.claim, "other") == "40001"
    assert a.status("second") == "ready"


def test_making_room_notifies_each_queue_in_which_the_key_has_a_task_ready(a, b):
    first = a.running("first", concurrency=ONE)
    a.start("second", "other", concurrency=ONE)
    a.start("free", "unrelated")
    for queue in ("first", "other", "unrelated"):
        b.conn.execute(f"listen {b.value('queue_channel', queue)}")
    b.conn.execute("listen done")
    a.append(first, end=COMPLETED)
    a.conn.execute("notify done")
    heard = [notice.channel for notice in b.conn.notifies(timeout=20, stop_after=2)]
    assert heard == [b.value("queue_channel", "other"), "done"]
