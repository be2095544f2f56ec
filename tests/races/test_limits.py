"""Unique keys, timeouts, throttles and held places, when two transactions meet."""

import psycopg
import pytest


def start(kernel):
    return kernel.value("start", "k", queue="q", options={"unique_key": "u"})


def start_and_signal(kernel):
    kernel.signal(task_id := start(kernel))
    return task_id


def holders_of_the_signal(db):
    query = "select task_id from noeta.inbox join noeta.tasks using (task_id) where status = 'ready'"
    return [row["task_id"] for row in db.execute(query)]


@pytest.mark.parametrize("rollback", [False, True])
def test_two_starts_make_one_task(race, db, rollback):
    first, second = race(start, start, rollback=rollback)
    assert (first != second) == rollback
    assert db.execute("select task_id from noeta.tasks").fetchall() == [{"task_id": second}]


@pytest.mark.parametrize("ends_first", [False, True])
def test_a_signal_as_the_task_ends_reaches_the_next(race, a, db, ends_first):
    ending = start(a)
    claim = a.claim("q")
    calls = [start_and_signal, lambda kernel: kernel.append(claim, end={"outcome": "completed"})]
    race(*(reversed(calls) if ends_first else calls))
    (successor,) = holders_of_the_signal(db)
    assert successor != ending
    assert start(a) == successor


def test_a_claim_does_not_wait_for_a_locked_task_that_has_timed_out(a, impatient, skip_ahead):
    a.start("t", timeout=30)
    skip_ahead(1)
    with a.conn.transaction():
        a.signal("t")
        assert impatient.value("tick", "t") == 0
    assert impatient.value("tick", "t") == 1


def test_two_callers_of_a_throttle_get_different_turns(race):
    def ask(kernel):
        return kernel.value("throttle", "k", 1, "1 hour")

    first, second = race(ask, ask)
    assert (second - first).total_seconds() == 3600


@pytest.mark.parametrize(("limit", "claimed"), [(1, []), (2, ["second"])])
def test_a_task_that_holds_its_place_does_not_take_that_of_a_locked_one(a, impatient, limit, claimed):
    for task_id in ["first", "second", "third"]:
        a.start(task_id, "q", concurrency={"key": "k", "limit": limit, "hold": True})
    with a.conn.transaction():
        a.signal("first")
        assert [claim["task_id"] for claim in impatient.claims("q")] == claimed
    assert [claim["task_id"] for claim in impatient.claims("q")] == ["first"]


def test_a_throttle_does_not_miss_a_pause_that_is_newer_than_its_snapshot(a, b):
    with a.conn.transaction():
        a.conn.execute("set transaction isolation level repeatable read; select 1")
        b.conn.execute("select noeta.pause_throttle('k', now() + '1 hour')")
        with pytest.raises(psycopg.errors.SerializationFailure), a.conn.transaction():
            a.conn.execute("select noeta.throttle('k', 1)")
