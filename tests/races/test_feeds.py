"""The four change feeds: who is told what, and when nobody is."""

import pytest

from tests.races.kernel import APPROVAL, COMPLETED, EFFECT, GO

LATER = "2100-01-01T00:00:00Z"


@pytest.fixture
def listen(db, b):
    """Listen on a channel, and return a function that gives the payloads heard since it was last called."""

    def heard():
        # Notifications come in commit order, so whatever was sent before this marker has arrived when it does.
        b.conn.execute("notify marker")
        payloads = []
        for notification in db.notifies(timeout=20):
            if notification.channel == "marker":
                return payloads
            payloads.append(notification.payload)
        pytest.fail("the marker never came")

    def start(*channels):
        for channel in ["marker", *channels]:
            db.execute(f'listen "{channel}"')
        return heard

    return start


@pytest.fixture
def listen_to_all(a, listen):
    """Make task t wait for an approval, and listen to every feed about it."""
    a.waiting("t", APPROVAL)
    channels = [("queue_channel", "t"), ("worker_channel", "w"), ("request_channel",), ("watch", "t")]
    return listen(*(a.value(*channel) for channel in channels))


def stir_every_feed(kernel):
    kernel.answer("t", "allow")
    kernel.claim("t")
    kernel.signal("t", data={"secret": 1})


def test_the_queue_hears_when_a_task_becomes_claimable_and_not_otherwise(a, listen):
    heard = listen(a.value("queue_channel", "t"))
    a.start("t")
    assert heard() == ["ready"]

    a.start("t")
    a.start("elsewhere")
    a.signal("t", "while ready")
    claim = a.claim("t")
    a.signal("t", "while running")
    a.renew(claim)
    a.append(claim, "step", wait=GO)
    a.signal("t", "not awaited")
    a.signal("t", wake=False)
    assert heard() == []

    a.signal("t")
    assert heard() == ["ready"]
    a.append(a.claim("t"), release=True)
    assert heard() == ["ready"]

    claim = a.claim("t")
    a.signal("t")
    a.append(claim, wait=GO)
    assert heard() == ["ready"]
    a.append(a.claim("t"), end=COMPLETED)
    assert heard() == []


def test_the_queue_hears_when_a_task_gets_a_due_time(a, listen):
    x, y, z = (a.claim("q") for task_id in "xyz" if a.start(task_id, "q"))
    heard = listen(a.value("queue_channel", "q"))
    a.start("later", "q", start_at=LATER)
    a.append(x, wait={**GO, "until": LATER})
    a.append(y, timers=[{"name": "n", "at": LATER}], wait={"on": "input"})
    assert heard() == ["due"] * 3

    a.append(z, timers=[{"name": "n", "at": LATER}], wait=GO)  # A named timer is not due until the task is idle.
    assert heard() == []


def test_the_queue_hears_of_children_of_their_end_and_of_a_swept_claim(a, listen, skip_ahead):
    parent = a.running("q")
    heard = listen(a.value("queue_channel", "q"))
    children = [{"kind": "k", "group": "g"}] * 2
    a.append(parent, children=children, wait={"on": "group", "ids": ["g"], "only": True})
    assert heard() == ["ready"]  # One for the transaction, not one a child.

    first, last = a.claims("q")
    a.append(first, end=COMPLETED)
    assert heard() == []
    a.append(last, end=COMPLETED)
    assert heard() == ["ready"]

    a.claim("q")
    skip_ahead(61)
    a.call("sweep")
    assert heard() == ["ready"]


def test_a_worker_hears_of_deliveries_to_the_tasks_that_it_holds(a, listen):
    heard = listen(a.value("worker_channel", "w"))
    claim = a.running("t")
    a.claim(a.start("theirs"), "other")
    a.signal("theirs")
    assert heard() == []

    a.signal("t", "one", dedupe_key="key")
    a.signal("t", "one", dedupe_key="key")
    assert heard() == ["t"]

    a.append(claim, wait=GO)
    a.signal("t")
    assert heard() == []


def test_a_worker_hears_of_a_cancel_from_above(a, listen):
    parent = a.running("p")
    a.spawn(parent, "c")
    a.append(parent, wait=GO)
    heard = listen(a.value("worker_channel", "w"))
    a.cancel("p")
    assert heard() == ["c"]


def test_a_kept_task_wakes_its_holder_and_not_the_queue(a, listen):
    claim = a.running("t")
    heard = listen(a.value("worker_channel", "w"), a.value("queue_channel", "t"))
    a.append(claim, wait={**GO, "until": LATER}, keep=True)
    a.signal("t")
    assert heard() == ["t"]


CLOSERS = {
    "answered": lambda k, claim: k.answer("t", "deny"),
    "cancelled": lambda k, claim: k.cancel("t"),
    "left out": lambda k, claim: k.append(claim, wait=GO),
    "ended": lambda k, claim: k.append(claim, end=COMPLETED),
}


@pytest.mark.parametrize("how", CLOSERS)
def test_the_request_feed_hears_a_request_open_and_close(a, listen, how):
    heard = listen(a.value("request_channel"))
    a.waiting("t", APPROVAL)
    assert heard() == ["t"]

    a.signal("t")
    a.append(a.claim("t"), wait=APPROVAL)
    a.signal("t")
    claim = a.claim("t")
    assert heard() == []

    CLOSERS[how](a, claim)
    assert heard() == ["t"]


def test_the_request_feed_hears_of_a_deadline_a_park_and_a_resume_but_not_of_a_redrive(a, listen, skip_ahead):
    until = a.conn.execute("select to_jsonb(now() + '30 min') as at").fetchone()["at"]
    a.waiting("t", {**APPROVAL, "until": until})
    heard = listen(a.value("request_channel"))
    skip_ahead(31)
    a.claim("t")
    assert heard() == ["t"]

    skip_ahead(61)
    a.append(a.claim("t"), begin=EFFECT)
    assert heard() == []

    skip_ahead(61)
    a.claim("t")
    assert heard() == ["t"]
    a.call("resume", "t")
    assert heard() == ["t"]


def test_a_watcher_hears_the_log_grow_until_the_watch_runs_out(a, listen, skip_ahead):
    claim = a.running("t")
    with a.conn.transaction(force_rollback=True):
        heard = listen(a.value("watch", "t"))
    a.append(claim, "unwatched")
    assert heard() == []

    a.call("watch", "t", "10 min")
    a.signal("t")
    a.renew(claim)
    a.append(a.running("other"), "step")
    assert heard() == []

    a.append(claim, "one", "two")
    a.take(claim)
    assert heard() == ["t", "t"]

    skip_ahead(11)
    a.append(claim, "unwatched again")
    assert heard() == []


def test_an_append_blocked_on_a_watch_is_heard(a, listen, race):
    claim = a.running("t")
    with a.conn.transaction(force_rollback=True):
        heard = listen(a.value("watch", "t"))
    race(lambda k: k.call("watch", "t"), lambda k: k.append(claim, "step"))
    assert heard() == ["t"]


def test_every_feed_speaks_at_the_commit_and_of_ids_only(a, listen_to_all):
    with a.conn.transaction():
        stir_every_feed(a)
        assert listen_to_all() == []
    assert sorted(listen_to_all()) == ["ready", "t", "t", "t"]


def test_no_feed_speaks_of_a_rollback(a, listen_to_all):
    with a.conn.transaction(force_rollback=True):
        stir_every_feed(a)
    assert listen_to_all() == []


def test_notify_off_silences_every_feed_and_changes_nothing_else(a, listen_to_all):
    with a.conn.transaction():
        a.conn.execute("set local noeta.notify = off")
        stir_every_feed(a)
    assert listen_to_all() == []
    assert a.inbox("t") == ["Answer", "External"]

    a.signal("t")
    assert listen_to_all() == ["t"]


def test_the_longest_names_have_channels_of_their_own(a, listen):
    mine, theirs = ("é" * 255 + last for last in "xy")
    heard = listen(a.value("queue_channel", mine), a.value("worker_channel", mine))
    for name in (mine, theirs):
        a.claim(a.start(name), name)
        a.signal(name)
    assert heard() == ["ready", mine]


def test_a_channel_that_carries_ids_cannot_be_worked_out_from_the_source(a, listen):
    guesses = "select noeta._channel('worker', 'w') as worker, noeta._channel('task', 't') as task"
    heard = listen("noeta_requests", *a.conn.execute(guesses).fetchone().values())

    def stir():
        a.signal("t")
        a.append(claim, wait=APPROVAL)

    claim = a.running("t")
    a.call("watch", "t")
    stir()
    assert heard() == []

    with a.conn.transaction():  # As in the week after an upgrade from 0.1.0.
        a.conn.execute("update noeta._secret set old_names_until = 'infinity'")
        claim = a.claim("t")
        stir()
        a.answer("t", "allow")
        a.conn.execute("update noeta._secret set old_names_until = null")
    assert heard() == ["t"] * 3
