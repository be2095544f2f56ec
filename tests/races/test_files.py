"""Bytes that tasks share are freed by the last of them, whoever comes first."""

import hashlib

import pytest

from tests.races.kernel import COMPLETED, outcome

FILE = hashlib.sha256(b"file").hexdigest()


def attach(kernel, task_id="t", data=b"file"):
    return kernel.value("attach", task_id, data, "text/plain")


def stored(db):
    return [(row["data"], row["holders"]) for row in db.execute("select * from noeta._bytes order by data")]


def fork(kernel):
    return kernel.value("fork", "t", 2, "fork")


def finish(kernel, task_id):
    [claim] = kernel.call("claim", "w", "t", options={"protocol": 2})
    assert claim["task_id"] == task_id
    kernel.append(claim, end=COMPLETED)


def purge(kernel, task_id="t"):
    return kernel.call("purge", task_id)[0]["deleted"]


def prune(kernel, task_id="t"):
    return kernel.value("prune", "0 s", 10, {"labels": {"name": task_id}})


@pytest.fixture
def ended(a):
    a.start("t", labels={"name": "t"})
    attach(a)
    finish(a, "t")


@pytest.fixture
def both_ended(a, ended):
    a.call("label", fork(a), {"name": "fork"})
    finish(a, "fork")


@pytest.mark.parametrize("delete", [purge, prune])
@pytest.mark.parametrize("rollback", [False, True])
def test_of_two_deletions_at_once_the_second_frees_the_bytes(db, race, both_ended, delete, rollback):
    assert race(delete, lambda b: delete(b, "fork"), rollback=rollback) == (1, 1)
    assert stored(db) == ([(b"file", 1)] if rollback else [])


@pytest.mark.parametrize("delete", [purge, prune])
def test_a_fork_that_comes_first_keeps_the_bytes(a, db, race, ended, delete):
    assert race(fork, delete) == ("fork", 1)
    assert a.value("attachment", "fork", FILE) == b"file"
    assert stored(db) == [(b"file", 1)]


@pytest.mark.parametrize("delete", [purge, prune])
def test_a_fork_that_comes_second_is_refused_and_not_left_without_its_files(a, db, race, ended, delete):
    assert race(delete, fork) == (1, "NT001")
    assert (a.task("fork"), stored(db)) == (None, [])


def test_a_prune_under_an_old_snapshot_does_not_free_what_a_fork_has_since_shared(a, b, ended):
    with b.snapshot():
        fork(a)
        assert outcome(prune, b) == "40001"
    assert a.value("attachment", "fork", FILE) == b"file"


def test_a_file_that_is_attached_as_a_purge_begins_goes_too(a, db, race):
    a.start("t")
    assert race(attach, purge)[1] == 1
    assert stored(db) == []


def test_a_file_that_comes_after_the_purge_is_not_kept(a, db, race):
    a.start("t")
    assert race(purge, attach) == (1, "NT001")
    assert stored(db) == []


def test_the_same_bytes_attached_twice_at_once_are_stored_once(a, db, race):
    a.start("t")
    first, second = race(attach, attach)
    assert first == second
    assert stored(db) == [(b"file", 1)]


def test_a_file_is_stored_anew_if_another_task_takes_the_id_meanwhile(a, b, db, race):
    attach(a, a.start("t"))

    def replace_under_the_lock(a):
        # A call that waits for a deleted row finds no task, so only the file is taken away.
        a.signal("t")
        a.conn.execute("select noeta._free_files('{t}')")

    assert race(replace_under_the_lock, attach)[1]["id"] == FILE
    assert b.value("attachment", "t", FILE) == b"file"
    assert stored(db) == [(b"file", 1)]


def test_a_task_that_sends_a_file_as_another_holder_is_purged_keeps_the_count(a, db, race):
    sender = a.running("t")
    reference = attach(a)
    a.start("receiver")
    fork(a)
    sent = [{"task_id": "receiver", "item": {"type": "Say", "message": "", "attachments": [reference]}}]
    race(lambda a: purge(a, "fork"), lambda b: b.append(sender, deliver=sent))
    assert stored(db) == [(b"file", 2)]
