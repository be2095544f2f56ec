"""A purge, and an expiry, against whatever else reaches the tree at that moment."""

import pytest

from tests.races.kernel import COMPLETED, EFFECT, outcome

DONE = [{"deleted": 1, "done": True}]


def purge(kernel):
    return kernel.call("purge", "t")


def tables_in_use(db):
    names = [row["tablename"] for row in db.execute("select tablename from pg_tables where schemaname = 'noeta'")]
    used = {name for name in names if db.execute(f"select from noeta.{name} limit 1").rowcount}
    return used - {"_secret", "_migration", "_stripe", "_floor"}


def chunk(claim):
    return [{"task_id": "t", "epoch": claim["epoch"], "activity": "1", "n": 1, "text": "words"}]


def test_a_grandchild_that_is_spawned_as_the_purge_begins_goes_too(a, db, race):
    child = a.spawn(a.running("t"), "child")
    _, purged = race(lambda a: a.spawn(child, "grandchild"), purge)
    assert purged == [{"deleted": 3, "done": True}]
    assert tables_in_use(db) == set()


@pytest.mark.parametrize(("max_rows", "code"), [(1, "NT003"), (100, "NT001")])
def test_no_effect_begins_once_a_purge_has(a, race, max_rows, code):
    child = a.spawn(a.running("t"), "child")
    a.append(child, "One", "Two")
    _, refused = race(lambda a: a.call("purge", "t", max_rows), lambda b: b.append(child, begin=EFFECT))
    assert refused == code
    assert not a.renew(child)["held"]


def test_text_that_is_being_written_goes_too(a, db, race):
    claim = a.running("t")
    a.append(claim, begin=EFFECT)
    assert race(lambda a: a.value("stream", chunk(claim)), purge) == (True, DONE)
    assert tables_in_use(db) == set()


def test_neither_text_nor_a_renewal_waits_for_a_purge_or_outlasts_it(a, impatient, db):
    claim = a.running("t")
    a.append(claim, begin=EFFECT)
    with a.conn.transaction():
        purge(a)
        assert not impatient.value("stream", chunk(claim))
        impatient.renew(claim)
    assert tables_in_use(db) == set()


def test_a_renewal_beside_the_row_goes_too(a, db, race):
    claim = a.running("t")

    def renew_while_busy(a):
        with db.transaction():
            db.execute("select noeta.signal('t', 'go')")
            return a.renew(claim)["held"]

    assert race(renew_while_busy, purge) == (True, DONE)
    assert tables_in_use(db) == set()


@pytest.mark.parametrize("purge_first", [True, False])
def test_a_purge_and_the_end_of_a_grandchild_do_not_deadlock(a, db, pile_up, purge_first):
    grandchild = a.spawn(a.spawn(a.running("t"), "child"), "grandchild")
    calls = [purge, lambda kernel: kernel.append(grandchild, end=COMPLETED)]
    assert "40P01" not in pile_up("grandchild", *(calls if purge_first else calls[::-1]))
    assert tables_in_use(db) == set()


def test_a_purge_that_has_halted_a_tree_does_not_wait_out_of_order(a, impatient):
    a.append(a.spawn(a.running("t"), "child"), end=COMPLETED)
    with a.conn.transaction():
        a.call("label", "child", {"a": 1})
        assert purge(impatient) == [{"deleted": 0, "done": False}]
    assert purge(a) == [{"deleted": 2, "done": True}]


def test_a_task_that_loses_its_label_meanwhile_is_not_purged(a, race):
    a.start("t", labels={"user": "ann"})
    _, purged = race(
        lambda a: a.call("label", "t", {"user": "bob"}), lambda b: b.call("purge_many", {"labels": {"user": "ann"}})
    )
    assert (purged, a.status("t")) == ([{"deleted": 0, "done": True}], "ready")


def test_a_conversation_that_is_being_spoken_to_does_not_expire(a, impatient):
    a.waiting("t", {"on": "input"})
    with a.conn.transaction():
        a.call("say", "t", "Hello again.")
        assert impatient.value("prune", "0", idle=True) == 0


def test_a_purge_refuses_a_snapshot_that_could_miss_rows(a):
    a.start("t")
    with a.snapshot():
        assert outcome(purge, a) == "22023"


def test_holders_watchers_and_the_next_in_line_are_told(a, b):
    one = {"key": "k", "limit": 1}
    a.running("t", concurrency=one)
    a.start("next", concurrency=one)
    channels = {a.value("watch", "t"), a.value("worker_channel", "w"), a.value("queue_channel", "next")}
    for channel in channels:
        b.conn.execute(f'listen "{channel}"')
    purge(a)
    assert {heard.channel for heard in b.conn.notifies(timeout=10, stop_after=3)} == channels
