"""Retries, forks, prunes and closings that meet: each happens whole or not at all, and nothing accepted is lost."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.races.kernel import COMPLETED, GO, outcome
from tests.support import until_blocked

FAILED = {"outcome": "failed"}


@pytest.fixture(autouse=True)
def _sound(db):
    yield
    assert db.execute("select * from noeta.check()").fetchall() == []


def retry(kernel):
    return kernel.value("retry", "t")


def prune(kernel):
    return kernel.value("prune", "0")


def signal(kernel):
    return kernel.signal("t")


@pytest.mark.parametrize("rollback", [False, True])
def test_of_two_retries_one_takes_effect(a, race, rollback):
    a.append(a.running("t"), end=FAILED)
    assert race(retry, retry, rollback=rollback) == (3, 3 if rollback else "22023")
    assert a.story("t") == ["TaskCreated", "TaskEnded", "TaskRetried"]


def test_batches_of_retries_in_opposite_orders_do_not_deadlock(a, pile_up):
    for task_id in "xyz":
        a.append(a.running(task_id), end=FAILED)
    a.value("retry", "y")  # The gate needs a task that it can signal.

    def batch(ids):
        return lambda kernel: [row["error_code"] for row in kernel.call("retry_many", list(ids))]

    assert pile_up("y", batch("xyz"), batch("zyx")) == [[None, "22023", None], ["22023"] * 3]


def test_a_prune_passes_over_a_task_that_is_being_retried(a, impatient):
    a.append(a.running("t"), end=FAILED)
    with a.conn.transaction():
        retry(a)
        assert prune(impatient) == 0
    assert (prune(impatient), a.status("t")) == (0, "ready")


def test_a_retry_finds_nothing_of_a_task_that_is_being_pruned(a, race):
    a.append(a.running("t"), end=FAILED)
    assert race(prune, retry) == (1, "NT001")
    assert a.story("t") == []


@pytest.mark.parametrize("fork_first", [True, False], ids=["fork first", "prune first"])
def test_a_fork_has_its_whole_past_though_the_original_is_being_pruned(a, impatient, fork_first):
    claim = a.running("t")
    a.signal("t")
    a.take(claim)
    a.append(claim, "Worked", end=FAILED)
    first, second = [lambda kernel: kernel.value("fork", "t", 4, "f"), prune][:: 1 if fork_first else -1]
    with a.conn.transaction():
        assert {first(a), second(impatient)} == {"f", 1}
    assert (a.story("t"), a.story("f")) == ([], ["TaskCreated", "InputTaken", "Worked", "TaskForked"])
    assert a.inbox("f") == ["External"]


def test_two_forks_under_one_id_make_one_task(a, race):
    a.running("t")
    assert race(*[lambda kernel: kernel.value("fork", "t", 2, "f")] * 2) == ("f", "f")
    assert a.story("f") == ["TaskCreated", "TaskForked"]


def test_a_prune_does_not_trim_a_task_that_another_is_deleting(a, impatient, db, skip_ahead):
    """If it did, each would come to wait for rows that the other has."""
    claim = a.running("t")
    a.append(claim, "Old", restart={})
    skip_ahead(10)
    a.append(claim, end=COMPLETED)
    with ThreadPoolExecutor(1) as thread, db.transaction():
        db.execute("select from noeta._event where seq = 2 for update")
        deleting = thread.submit(prune, a)
        until_blocked(db, a.pid)
        assert outcome(impatient.value, "prune", "5 min") == 0
    assert deleting.result() == 1


def test_a_signal_just_before_the_inbox_closes_is_there_to_take(a, race):
    claim = a.running("t")
    seq, closed = race(signal, lambda kernel: kernel.append(claim, close_inbox=True))
    assert (seq, closed["unread"]) == (1, True)
    assert [item["seq"] for item in a.take(claim)["inputs"]] == [1]


@pytest.mark.parametrize("patch", [{}, {"wait": GO}], ids=["running", "waiting for it"])
def test_a_signal_just_after_the_inbox_closes_is_refused(a, race, patch):
    claim = a.running("t")
    assert race(lambda kernel: kernel.append(claim, close_inbox=True, **patch), signal)[1] == "NT002"
    assert a.inbox("t") == []


@pytest.fixture
def straggler(a, skip_ahead):
    """The claim of a child that is still cleaning up, long after its parent failed."""
    parent = a.running("t")
    child = a.spawn(parent, "c")
    a.append(parent, end=FAILED)
    skip_ahead(1)
    return child


@pytest.mark.parametrize(
    ("ending", "status", "heard"), [("completed", "ended", ["completed"]), ("cancelled", "ready", [])]
)
def test_a_retry_just_after_a_childs_end_reports_it_or_sends_it_back(a, race, straggler, ending, status, heard):
    assert race(lambda kernel: kernel.append(straggler, end={"outcome": ending}), retry)[1] == 3
    assert (a.status("t"), a.status("c"), a.inbox("t", "status")) == ("ready", status, heard)


def test_a_retry_is_refused_if_the_childs_end_is_rolled_back(a, race, straggler):
    assert race(lambda kernel: kernel.append(straggler, end=COMPLETED), retry, rollback=True)[1] == "22023"
    assert (a.status("t"), a.status("c")) == ("ended", "running")
