"""A concurrency limit is exact, however claims overlap."""

import pytest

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


@pytest.mark.parametrize("options", [{}, {"concurrency": {"key": "another", "limit": 1}}], ids=["plain", "keyed"])
def test_a_locked_task_gives_its_turn_to_those_with_a_key_within_their_limit(a, impatient, options):
    a.start("locked", "q", **options)
    for task_id in "123":
        a.start(task_id, "q", concurrency={"key": "tenant", "limit": 2})
    with a.conn.transaction():
        a.signal("locked")
        with impatient.conn.transaction(force_rollback=True):
            assert [claim["task_id"] for claim in impatient.claims("q", 2)] == ["1", "2"]
        assert [[claim["task_id"] for claim in impatient.claims("q", 1)] for _ in range(3)] == [["1"], ["2"], []]


def test_a_locked_tasks_turn_takes_no_key_past_its_limit(a, impatient):
    a.start("locked", "q")
    a.start("wide", "q", concurrency={"key": "tenant", "limit": 5})
    a.start("narrow", "q", concurrency=ONE)
    with a.conn.transaction():
        a.signal("locked")
        assert [claim["task_id"] for claim in impatient.claims("q", 2)] == ["wide"]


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


def test_a_batch_makes_room_in_each_of_its_keys(a, b):
    claims = [a.running(key, concurrency={"key": key, "limit": 1}) for key in "xy"]
    for key in "xy":
        a.start(f"after {key}", concurrency={"key": key, "limit": 1})
    channels = [b.value("queue_channel", f"after {key}") for key in "xy"]
    for channel in channels:
        b.conn.execute(f"listen {channel}")
    a.complete_many(claims)
    assert [notice.channel for notice in b.conn.notifies(timeout=20, stop_after=2)] == channels
