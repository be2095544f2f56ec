"""Users' transactions beside each other, and beside the worker's own calls."""

import asyncio
import threading
from collections import Counter

import pytest
from psycopg import IsolationLevel, errors

from noeta_pg import App, TaskFailed
from noeta_pg.worker import _transaction
from tests.support import until_async
from tests.support.running import running

LEVEL = "show transaction_isolation"


def set_default(db, level):
    db.execute(f"alter database {db.info.dbname} set default_transaction_isolation = '{level}'")


def app_of(function):
    app = App()

    @app.workflow
    async def book(ctx, *args):
        return await ctx.transaction("book", function, *args)

    return app


@pytest.mark.parametrize("stuck_in", ["postgres", "python"])
async def test_a_cancelled_sync_transaction_gives_up_its_locks_and_its_connection(dsn, db, stuck_in):
    inside, never = threading.Event(), threading.Event()

    def write(conn, slow):
        conn.execute("insert into ledger values (1)")
        if slow:
            inside.set()
            conn.execute("select pg_sleep(600)") if stuck_in == "postgres" else never.wait()

    db.execute("create table ledger (n int primary key)")
    async with running(app_of(write), dsn, concurrency=1) as run:
        await run.start("book", True, task_id="slow")
        await until_async(inside.is_set)
        await run.cancel("slow")
        await run.result(await run.start("book", False))
        assert not run.worker.counters
    never.set()


def by_statement(conn):
    conn.execute("set transaction isolation level serializable")
    return conn.execute(LEVEL).fetchone()[0]


def by_attribute(conn):
    conn.isolation_level = IsolationLevel.SERIALIZABLE
    return conn.execute(LEVEL).fetchone()[0]


async def by_method(conn):
    await conn.set_isolation_level(IsolationLevel.SERIALIZABLE)
    return (await (await conn.execute(LEVEL)).fetchone())[0]


def by_default(conn):
    return conn.execute(LEVEL).fetchone()[0]


async def test_a_transaction_chooses_its_own_level_and_the_workers_calls_ignore_the_default(dsn, db):
    app = App()

    @app.workflow
    async def levels(ctx):
        return [await ctx.transaction("level", each) for each in (by_statement, by_attribute, by_method, by_default)]

    set_default(db, "repeatable read")
    async with running(app, dsn) as run:
        assert await run.result(await run.start(levels)) == ["serializable"] * 3 + ["repeatable read"]
        assert await run.worker._host.kernel.call(LEVEL) == [{"transaction_isolation": "read committed"}]


async def test_renewals_do_not_fail_a_serializable_transaction_that_outlasts_several(dsn, db):
    def slow(conn):
        conn.execute("insert into ledger select 1 from pg_sleep(0.4)")

    db.execute("create table ledger (n int)")
    set_default(db, "serializable")
    async with running(app_of(slow), dsn, listen=False, poll=0.05) as run:
        for task_id in await run.start_many([{"kind": "book"}] * 3):
            await run.result(task_id)
    assert db.execute("select count(*) from ledger").fetchone() == {"count": 3}


async def test_transactions_that_conflict_are_repeated_until_each_has_committed_once(dsn, db):
    async def add(conn):
        await conn.execute("set transaction isolation level repeatable read")
        [n] = await (await conn.execute("select n from counter")).fetchone()
        await conn.execute("update counter set n = %s", [n + 1])
        return n

    db.execute("create table counter as select 0 as n")
    async with running(app_of(add), dsn) as run:
        task_ids = await run.start_many([{"kind": "book"}] * 8)
        assert sorted([await run.result(task_id) for task_id in task_ids]) == list(range(8))


@pytest.mark.parametrize("error", [errors.DeadlockDetected, errors.SerializationFailure])
async def test_a_conflict_that_never_ends_fails_the_step_at_last(dsn, monkeypatch, error):
    calls = []

    async def doomed(conn):
        calls.append(conn)
        await conn.execute(f"do $$ begin raise 'doomed' using errcode = '{error.sqlstate}'; end $$")

    monkeypatch.setattr(_transaction, "_ATTEMPTS", 3)
    async with running(app_of(doomed), dsn) as run:
        with pytest.raises(TaskFailed, match="doomed"):
            await run.result(await run.start("book"))
    assert len(calls) == 3


async def test_a_ring_of_transactions_that_signal_each_other_commits_each_signal_once(dsn, db):
    app, calls, ring = App(), Counter(), asyncio.Barrier(4)

    async def tell(conn, n):
        await conn.execute("select noeta.signal(%s, 'hello')", [str((n + 1) % 4)])
        calls[n] += 1
        if calls[n] == 1:
            await ring.wait()

    @app.workflow
    async def member(ctx, n):
        await ctx.transaction("tell", tell, n)
        await ctx.signal("hello")

    async with running(app, dsn) as run:
        for task_id in await run.start_many({"kind": "member", "input": n, "task_id": str(n)} for n in range(4)):
            await run.result(task_id)
    assert calls.total() < 12
