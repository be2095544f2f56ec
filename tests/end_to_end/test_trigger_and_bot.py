"""examples/parcel_trigger.sql and examples/approval_bot.py."""

import json
import sys
from pathlib import Path

import psycopg
import pytest

from examples import approval_bot
from tests.support import connect, until
from tests.support.processes import WorkerProcess

EXAMPLES = Path(__file__).parents[2] / "examples"
DELIVER = "update parcels set status = 'delivered'"


def waits(db, task_id, wait):
    with db.transaction():
        db.execute("select noeta.start('k', task_id => %s, queue => %s)", [task_id, task_id])
        db.execute(
            "select noeta.append(task_id, epoch, patch => %s) from noeta.claim('w', %s)",
            [json.dumps({"wait": wait}), task_id],
        )


def status(db, task_id):
    return db.execute("select status from noeta.tasks where task_id = %s", [task_id]).fetchone()["status"]


def inbox(db):
    return [row["item"] for row in db.execute("select item from noeta.inbox")]


@pytest.fixture
def parcel(db):
    db.execute((EXAMPLES / "parcel_trigger.sql").read_text())
    db.execute("insert into parcels (id, task_id) values (7, 't')")
    waits(db, "t", {"on": "signal", "ids": ["delivered"]})


def test_the_trigger_wakes_the_task_with_the_commit_and_once(parcel, db, dsn):
    with connect(dsn) as shop, shop.transaction():
        shop.execute(DELIVER)
        assert (status(shop, "t"), status(db, "t")) == ("ready", "waiting")
    assert status(db, "t") == "ready"
    db.execute(DELIVER)
    assert [(item["name"], item["data"]) for item in inbox(db)] == [("delivered", {"parcel": 7})]


def test_a_rollback_or_another_status_wakes_nobody(parcel, db):
    with db.transaction(force_rollback=True):
        db.execute(DELIVER)
    db.execute("update parcels set status = 'delayed'")
    assert (status(db, "t"), inbox(db)) == ("waiting", [])


def test_a_parcel_with_no_live_task_is_still_delivered(parcel, db):
    db.execute("select noeta.start('k', task_id => 'over')")
    db.execute("""select noeta.append(task_id, epoch, '[]', '{"end": {"outcome": "failed"}}') from noeta.claim('w')""")
    db.execute("insert into parcels (id, task_id) values (8, null), (9, 'unknown'), (10, 'over')")
    assert db.execute(DELIVER + " where id > 7").rowcount == 3


def asks(db, task_id, amount, tool="refund"):
    detail = {"r": {"tool": tool, "arguments": {"amount": amount}}}
    waits(db, task_id, {"on": "approval", "ids": ["r"], "detail": detail})


def test_the_bot_allows_small_refunds_old_and_new_and_leaves_the_rest(db, dsn, tmp_path, monkeypatch):
    left = {"large": 100.01, "negative": -5, "text": "5", "boolean": True, "null": None}
    for task_id, amount in left.items():
        asks(db, task_id, amount)
    asks(db, "other tool", 5, tool="transfer")
    waits(db, "no detail", {"on": "approval", "ids": ["r"]})
    asks(db, "before", 100)

    monkeypatch.setenv("NOETA_DSN", dsn)
    bot = WorkerProcess([sys.executable, EXAMPLES / "approval_bot.py"], tmp_path / "bot.log")
    try:
        until(lambda: status(db, "before") == "ready")
        asks(db, "live", 12.5)
        until(lambda: status(db, "live") == "ready")
        killed = db.execute(
            "select pg_terminate_backend(pid) from pg_stat_activity"
            " where application_name = 'refund-bot' and datname = current_database()"
        )
        assert killed.rowcount == 1
        asks(db, "meanwhile", 1)
        until(lambda: status(db, "meanwhile") == "ready")
    finally:
        bot.sigkill()
        print(bot.output)

    assert [(item["decision"], item["on_behalf_of"]) for item in inbox(db)] == [("allow", "refund-bot")] * 3
    still_open = {row["task_id"] for row in db.execute("select task_id from noeta.requests")}
    assert still_open == {*left, "other tool", "no detail"}


def test_the_bot_passes_over_a_request_that_closed_after_it_was_read(db, dsn):
    asks(db, "cancelled", 5)
    asks(db, "open", 5)
    with psycopg.connect(dsn, autocommit=True) as conn:
        read = conn.execute(approval_bot.OPEN + " order by task_id")
        db.execute("select noeta.cancel('cancelled')")
        approval_bot.settle(conn, read)
    assert sorted(item["type"] for item in inbox(db)) == ["Answer", "Cancel"]
