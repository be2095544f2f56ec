"""Of two callers who send the same thing at once, one counts."""

import pytest

from tests.races.kernel import APPROVAL, EFFECT, GO


@pytest.mark.parametrize(("first", "second"), [("allow", "deny"), ("deny", "allow")])
def test_the_first_of_two_answers_wins(a, race, first, second):
    a.waiting("t", APPROVAL)
    assert race(lambda k: k.answer("t", first), lambda k: k.answer("t", second)) == (1, 1)
    assert a.inbox("t", "decision") == [first]


def test_an_answer_that_rolls_back_leaves_the_request_to_the_next(a, race):
    a.waiting("t", APPROVAL)
    race(lambda k: k.answer("t", "allow"), lambda k: k.answer("t", "deny"), rollback=True)
    assert a.inbox("t", "decision") == ["deny"]


@pytest.mark.parametrize(("rollback", "kept"), [(False, "first"), (True, "second")])
def test_one_dedupe_key_sent_twice_at_once_delivers_once(a, race, rollback, kept):
    a.waiting("t", GO)
    seqs = race(
        lambda k: k.signal("t", "first", dedupe_key="key"),
        lambda k: k.signal("t", "second", dedupe_key="key"),
        rollback=rollback,
    )
    assert (seqs, a.inbox("t", "name")) == ((1, 1), [kept])


def test_two_keys_sent_at_once_are_numbered_in_commit_order(a, race):
    a.waiting("t", GO)
    assert race(lambda k: k.signal("t", dedupe_key="x"), lambda k: k.signal("t", dedupe_key="y")) == (1, 2)


@pytest.mark.parametrize(("rollback", "kept"), [(False, "first"), (True, "second")])
def test_one_id_started_twice_at_once_is_one_task(a, race, rollback, kept):
    assert race(lambda k: k.start("t", "first"), lambda k: k.start("t", "second"), rollback=rollback) == ("t", "t")
    assert (a.task("t")["queue"], a.story("t")) == (kept, ["TaskCreated"])


def test_one_id_started_at_once_as_two_kinds_is_refused(race):
    assert race(lambda k: k.start("t"), lambda k: k.value("start", "other", task_id="t")) == ("t", "22023")


def test_two_senders_who_start_the_task_if_need_be_are_both_heard(a, race):
    race(lambda k: k.signal(k.start("t"), "first"), lambda k: k.signal(k.start("t"), "second"))
    assert a.inbox("t", "name") == ["first", "second"]


def test_two_parents_cannot_share_a_child(a, race):
    p, q = a.running("p"), a.running("q")
    _, refused = race(lambda k: k.spawn(p, "c"), lambda k: k.spawn(q, "c"))
    assert (refused, a.task("c")["parent_id"]) == ("22023", "p")


def test_an_append_retried_while_the_first_is_in_doubt_lands_once(a, race):
    claim = a.running("t")

    def append(kernel):
        return kernel.append(claim, "step", after_seq=claim["seq"])

    assert race(append, append)[1] == "NT004"
    assert a.story("t").count("step") == 1


def test_two_operators_cannot_both_order_a_retry(a, race, skip_ahead):
    a.append(a.running("t"), begin=EFFECT)
    skip_ahead(61)
    assert a.claim("t") is None
    assert race(lambda k: k.value("resume", "t"), lambda k: k.value("resume", "t")) == (1, "22023")


@pytest.mark.parametrize("held", ["x", "y"])
def test_batches_that_name_tasks_in_opposite_orders_do_not_deadlock(a, pile_up, held):
    def send(*task_ids):
        deliveries = [{"task_id": task_id, "item": {"type": "External", "name": "go"}} for task_id in task_ids]
        return lambda k: [row["seq"] for row in k.call("deliver_many", deliveries)]

    a.start("x")
    a.start("y")
    assert pile_up(held, send("x", "y"), send("y", "x")) == [[1, 1], [2, 2]]
