"""What the page of one task is told. These need no browser."""

import json
import re
from datetime import timedelta

import pytest
from starlette.testclient import TestClient

from noeta_pg.console import create_app
from noeta_pg.console._task import _records
from tests.support.clock import ShiftedClock
from tests.support.roles import as_role


@pytest.fixture
def read(dsn):
    with TestClient(create_app(as_role(dsn, "task_reader", "reader"), token=None)) as http:

        def read(part, task_id, **query):
            reply = http.get(f"/ui/task/{part}".rstrip("/"), params={"task_id": task_id, **query})
            assert reply.status_code == 200, reply.text
            return reply.json()

        yield read


def start(db, task_id, kind=None, **options):
    db.execute("select noeta.start(%s, task_id => %s, options => %s)", [kind or task_id, task_id, json.dumps(options)])


def claim(db, kind, lease="1000 h", **options):
    query = "select from noeta.claim('w', kinds => array[%s], lease => %s::interval, options => %s)"
    db.execute(query, [kind, lease, json.dumps(options)])


def append(db, task_id, *events, **patch):
    query = "select noeta.append(task_id, epoch, %s, %s) from noeta.tasks where task_id = %s"
    db.execute(query, [json.dumps(events), json.dumps(patch), task_id])


def test_the_timeline_gives_each_hour_to_what_it_went_on(db, read):
    clock = ShiftedClock(db)
    db.execute("alter function noeta._now security definer")

    def later(hours):
        db.execute("update noeta._shift set by = by + %s * interval '1 h'", [hours])

    def hours():
        spans = read("history", "t")["timeline"]["spans"]
        return [(span["state"], round(span["seconds"] / 3600)) for span in spans if span["seconds"] > 1800]

    def in_hours(count):
        return clock.now().replace(microsecond=0) + timedelta(hours=count)

    later(1)  # From here on, no epoch tells the time of its claim.
    start(db, "t", start_at=in_hours(1).isoformat())
    later(3)
    assert hours() == (told := [("waiting", 1), ("ready", 2)])

    claim(db, "t")
    append(db, "t", {"type": "Began"})
    later(3)
    append(db, "t", wait={"on": "signal", "ids": ["go"], "only": True})
    db.execute("select noeta.signal('t', 'other')")
    later(4)
    db.execute("select noeta.signal('t', 'go')")
    later(5)
    assert hours() == (told := [*told, ("running", 3), ("waiting", 4), ("ready", 5)])

    claim(db, "t")
    append(db, "t", wait={"on": "timer", "until": in_hours(6).isoformat()})
    later(13)
    assert hours() == (told := [*told, ("waiting", 6), ("ready", 7)])

    claim(db, "t", lease="1 min")
    later(8)
    assert hours() == (told := [*told, ("lost", 8)])
    db.execute("select noeta.sweep()")
    assert hours() == told

    claim(db, "t")
    append(db, "t", end={"outcome": "failed"})
    later(9)
    assert hours() == told
    db.execute("select noeta.retry('t', on_behalf_of => 'Ann')")
    later(10)
    assert hours() == [*told, ("ended", 9), ("ready", 10)]
    [mark] = read("history", "t")["marks"]
    assert (mark["type"], mark["order"]["on_behalf_of"]) == ("TaskRetried", "Ann")


def test_work_counts_from_its_claim_and_not_from_its_first_event(db, read):
    start(db, "t")
    claim(db, "t")
    append(db, "t", end={"outcome": "completed"})
    ready, working = read("history", "t")["timeline"]["spans"]
    assert (ready["state"], working["state"]) == ("ready", "running")
    assert working["began"] == db.execute("select epoch from noeta.tasks").fetchone()["epoch"] / 1e6


def test_a_long_log_is_read_in_stretches_whose_totals_leave_out_no_span(db, read):
    start(db, "t")
    for _ in range(60):
        claim(db, "t")
        append(db, "t", *[{"type": "Noted"}] * 200, wait={"on": "input"})
        db.execute("select noeta.signal('t', 'go')")

    latest = read("history", "t")
    earlier = read("history", "t", through_seq=latest["stretch"]["first"] - 1)
    assert (latest["stretch"]["last"] - latest["stretch"]["first"], earlier["stretch"]["first"]) == (9_999, 1)
    line = latest["timeline"]
    assert line["count"] > 100
    assert sum(line["totals"].values()) == pytest.approx(line["ended"] - line["began"], abs=1e-3)
    assert sum(sum(part.values()) for part in line["slices"]) == pytest.approx(sum(line["totals"].values()), abs=1e-3)


def test_a_task_that_is_not_taken_is_told_of_its_workers_and_its_key(db, read):
    def known(task_id):
        return read("", task_id)["task"]["known"]

    for task_id in "ab":
        start(db, task_id, "k", concurrency={"key": "one", "limit": 1})
    assert (known("b")["workers"], "key_holders" in known("b")) == ("none", False)
    claim(db, "other", code="first")
    assert known("b")["workers"] == "other_kinds"
    claim(db, "k", code="second")
    assert (known("b")["workers"], known("b")["key_holders"]) == ("asking", ["a"])
    db.execute("update noeta._worker set until = now()")
    assert known("b")["workers"] == "busy"

    db.execute("set noeta.tenant = 'acme'")
    start(db, "acme's", "k", concurrency={"key": "one", "limit": 1})
    query = "select noeta._circumstances('b') as others, noeta._circumstances('acme''s') -> 'key_holders' as holders"
    assert db.execute(query).fetchone() in ({"others": None, "holders": []}, {"others": None, "holders": None})


def test_a_timeline_begins_where_the_tasks_own_kept_past_does(db, read):
    start(db, "t")
    claim(db, "t")
    append(db, "t", *({"type": "StepFinished", "data": {"op": op, "on": "step", "name": "s"}} for op in range(3)))
    db.execute("select noeta.fork('t', 4, 'fork')")
    forked = read("history", "fork")
    assert (forked["stretch"]["first"], list(forked["timeline"]["totals"])) == (4, ["ready"])
    assert forked["barred"] == "this console's database role lacks approver access"
    assert [step["op"] for step in read("steps", "fork")["steps"]] == [1, 0]

    append(db, "t", restart={"input": 1})
    db.execute("select noeta.prune('0 s')")
    restarted = read("history", "t")
    assert (restarted["stretch"]["oldest"], [mark["type"] for mark in restarted["marks"]]) == (5, ["TaskRestarted"])
    assert ([event["seq"] for event in read("log", "t")], read("steps", "t")["steps"]) == ([1, 5], [])


def test_the_time_after_a_rewind_is_spent_ready_and_not_in_the_old_wait(db, read):
    start(db, "t")
    claim(db, "t")
    append(db, "t", {"type": "MessageAdded", "data": {"text": "hello"}}, wait={"on": "input"})
    db.execute("select noeta.say('t', 'unread', wake => false)")
    db.execute("select noeta.rewind('t', 2)")
    spans = read("history", "t")["timeline"]["spans"]
    assert [span["state"] for span in spans] == ["ready", "running", "waiting", "ready"]


def test_a_page_of_the_log_costs_no_more_once_the_views_are_barriers(dsn, db):
    start(db, "t")
    claim(db, "t")
    append(db, "t", *[{"type": "Noted"}] * 10_000)
    as_role(dsn, "task_bound", "reader")
    db.execute("select noeta.bind_tenant('task_bound', 'acme'); analyze noeta._event; set jit = off")
    query = next(_records.log("t", 0))
    plan = db.execute(f"explain (analyze, costs off) {query.sql}", query.arguments).fetchall()
    assert max(map(int, re.findall(r"rows=(\d+)", str(plan)))) == 100


def test_an_event_that_is_cut_short_is_not_described_as_if_it_were_whole(db, read):
    start(db, "t")
    claim(db, "t")
    ids = [f"{n:0100}" for n in range(100)]
    append(db, "t", children=[{"task_id": id, "kind": "k"} for id in ids], wait={"on": "children", "ids": ids})
    waiting = read("log", "t")[-1]
    assert (waiting["gist"], waiting["is_whole"]) == ("for children … 100 items", False)


def test_the_log_tells_of_a_lost_worker_a_stop_and_a_resume_in_plain_words(db, read):
    start(db, "t")
    claim(db, "t")
    append(db, "t", begin=[{"id": "0", "name": "charge", "effect": True}])
    db.execute("update noeta._task set lease_until = now()")
    claim(db, "t")
    db.execute("select noeta.resume('t', 'result', '\"paid\"', on_behalf_of => 'Ann')")
    claim(db, "t")
    append(db, "t", wait={"on": "message", "only": True})
    db.execute("select noeta.signal('t', 's') from generate_series(1, 11); select noeta.say('t', 'go')")
    claim(db, "t")
    children = [{"on": "children", "ids": [id]} for id in "ab"]
    wait = {"on": "any", "of": [*children, {"on": "timer", "until": "2100-01-02T03:04:05.678Z"}]}
    append(db, "t", children=[{"task_id": id, "kind": "k"} for id in "ab"], wait=wait)
    assert [row["gist"] for row in read("log", "t")[1:] if row["gist"]] == [
        "its worker was lost during charge, so it cannot go on by itself",
        "Interrupted during charge, which may or may not have taken effect.",
        "stopped, until it is resumed or cancelled",
        "resumed with the result paid (by Ann)",
        "for message",
        "External s; " * 10 + "and 2 more",
        "for 1 of 2 children or timer until 2100-01-02 03:04:05 UTC",
    ]
    assert read("inbox", "t")[0]["gist"] == "resumed with the result paid (by Ann)"


def test_a_failure_is_traced_to_the_child_that_it_names_and_not_to_one_whose_id_begins_the_same(db, read):
    start(db, "t")
    claim(db, "t")
    append(db, "t", children=[{"task_id": id, "kind": id} for id in ("order", "order 2")])
    for id, message in [("order", "no"), ("order 2", "no"), ("t", "task order 2 failed: no")]:
        claim(db, id)
        append(db, id, end={"outcome": "failed", "error": {"type": "", "message": message}})
    origin = read("family", "t")["origin"]
    assert (origin["task_id"], origin["failure"]["type"]) == ("order 2", None)
