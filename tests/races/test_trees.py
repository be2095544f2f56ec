"""Parents, children and cancels that meet: no deadlock, no end unreported, and nothing begun after a cancel."""

import pytest

from tests.races.kernel import APPROVAL, COMPLETED, EFFECT, outcome

WAITS = {
    "children": {"on": "children", "ids": ["x", "y"], "only": True},
    "group": {"on": "group", "ids": ["g"], "only": True},
}


def end(claim):
    return lambda kernel: kernel.append(claim, end=COMPLETED)["status"]


def cancel(task_id):
    return lambda kernel: kernel.cancel(task_id)


def test_a_child_that_ends_just_after_its_parent_was_cancelled_and_tells_nobody(a, race):
    parent = a.running("p")
    assert race(end(parent), end(a.spawn(parent, "c"))) == ("ended", "ended")
    assert (a.inbox("p"), a.inbox("c")) == ([], ["Cancel"])


def test_a_child_that_ends_just_before_its_parent_reports_and_is_not_cancelled(a, race):
    parent = a.running("p")
    assert race(end(a.spawn(parent, "c")), end(parent)) == ("ended", "ended")
    assert (a.inbox("p"), a.inbox("c")) == (["ChildEnded"], [])


@pytest.mark.parametrize("child_first", [True, False], ids=["child first", "parent first"])
@pytest.mark.parametrize("held", ["p", "c", "b"])
def test_ends_up_and_down_a_tree_do_not_deadlock(a, pile_up, held, child_first):
    parent = a.running("p")
    child = a.spawn(parent, "c")
    a.spawn(child, "b")  # The ids sort against the depths.
    calls = [end(child), end(parent)]
    assert pile_up(held, *(calls if child_first else reversed(calls))) == ["ended", "ended"]
    assert a.inbox("b") == ["Cancel"]


@pytest.mark.parametrize("end_first", [True, False], ids=["end first", "cancel first"])
def test_a_cancel_and_a_grandchilds_end_do_not_deadlock(a, pile_up, end_first):
    calls = [end(a.spawn(a.spawn(a.running("p"), "c"), "b")), cancel("p")]
    assert set(pile_up("b", *(calls if end_first else reversed(calls)))) == {"ended", 1}
    assert a.inbox("c") == (["ChildEnded", "Cancel"] if end_first else ["Cancel", "ChildEnded"])


@pytest.mark.parametrize("order", ["xy", "yx"])
@pytest.mark.parametrize("on", WAITS)
def test_the_two_last_children_wake_their_parent_once(a, race, on, order):
    parent = a.running("p")
    children = [a.spawn(parent, task_id, group="g") for task_id in order]
    a.append(parent, wait=WAITS[on])

    assert race(*map(end, children)) == ("ended", "ended")
    assert [item["child_id"] for item in a.claim("p")["inputs"]] == list(order)
    assert a.story("p").count("TaskWoken") == 1


@pytest.mark.parametrize("wait_first", [True, False], ids=["wait first", "end first"])
@pytest.mark.parametrize("on", WAITS)
def test_the_last_child_ending_as_its_parent_waits_wakes_it(a, race, on, wait_first):
    parent = a.running("p")
    end(a.spawn(parent, "x", group="g"))(a)
    calls = [lambda k: k.append(parent, wait=WAITS[on]), end(a.spawn(parent, "y", group="g"))]
    race(*(calls if wait_first else reversed(calls)))
    assert a.claim("p")["events"][-1]["type"] == "TaskWoken"


@pytest.mark.parametrize("cancelled", ["p", "c"], ids=["an ancestor", "the task itself"])
class TestCancel:
    @pytest.fixture
    def child(self, a):
        return a.spawn(a.running("p"), "c")

    def test_it_reaches_the_child_whose_creation_it_was_blocked_on(self, a, race, child, cancelled):
        race(lambda k: k.spawn(child, "new"), cancel(cancelled))
        assert a.inbox("new") == ["Cancel"]

    def test_no_child_is_created_after_it(self, a, race, child, cancelled):
        _, refused = race(cancel(cancelled), lambda k: k.spawn(child, "new"))
        assert (refused, a.task("new")) == ("NT007", None)

    def test_from_an_old_snapshot_it_must_retry_rather_than_miss_a_child(self, a, b, child, cancelled):
        with b.snapshot():
            a.spawn(child, "new")
            assert outcome(cancel(cancelled), b) == "40001"

    def test_no_approved_effect_begins_after_it(self, a, race, child, cancelled):
        a.append(child, wait=APPROVAL)
        a.answer("c", "allow")
        approved = a.claim("c")
        _, refused = race(cancel(cancelled), lambda k: k.append(approved, "paying", begin=EFFECT))
        assert refused == "NT007"
        assert "paying" not in a.story("c")

    def test_an_effect_begun_before_it_may_finish(self, a, race, child, cancelled):
        race(lambda k: k.append(child, begin=EFFECT), cancel(cancelled))
        assert a.append(child, "paid", finish=["1"])["cancel_pending"]

    def test_an_answer_blocked_on_it_is_refused(self, a, race, child, cancelled):
        a.append(child, wait=APPROVAL)
        assert race(cancel(cancelled), lambda k: k.answer("c", "allow"))[1] == "NT006"

    @pytest.mark.parametrize("wait_first", [True, False], ids=["wait first", "cancel first"])
    def test_no_request_stays_open_after_it(self, a, race, child, cancelled, wait_first):
        calls = [lambda k: k.append(child, wait=APPROVAL), cancel(cancelled)]
        race(*(calls if wait_first else reversed(calls)))
        assert (a.requests(), a.status("c")) == ([], "ready")
