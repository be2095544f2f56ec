"""What a worker promises, seen from inside its process. Kills and freezes are in tests/end_to_end."""

import asyncio
import socket
import threading
import time

import httpx2 as httpx
import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from noeta_pg import App, Handler, SchemaError, Worker
from noeta_pg.cli._health import serving_health
from noeta_pg.worker._kernel import Kernel
from tests.support import connect, until_async
from tests.support.running import running


class Gated:
    """An app whose steps block until the test opens the gate."""

    def __init__(self, retry_safe=True):
        self.app = App()
        self.gate = asyncio.Event()
        self.inside = set()
        self.calls = []
        self.company = {}

        @self.app.workflow
        async def gated(ctx):
            return await ctx.step("work", self.work, ctx.task_id, retry_safe=retry_safe)

        @self.app.workflow
        async def quick(ctx):
            return "quick"

    async def work(self, task_id):
        self.calls.append(task_id)
        self.inside.add(task_id)
        for inside in self.inside:
            self.company.setdefault(inside, set()).update(self.inside)
        try:
            await self.gate.wait()
            await asyncio.sleep(0.01)
        finally:
            self.inside.remove(task_id)
        return "done"


async def test_a_worker_without_the_schema_says_what_to_run(empty_dsn):
    with pytest.raises(SchemaError, match="noeta-pg install"):
        await Worker(Gated().app, empty_dsn).run()


async def test_it_claims_only_its_own_kinds_and_only_as_many_as_it_can_run(dsn, db):
    gated = Gated()
    db.execute("select noeta.start('foreign', task_id => 'foreign')")
    db.execute("select noeta.start('gated', task_id => n::text) from generate_series(1, 5) n")
    async with running(gated.app, dsn, concurrency=2) as run:
        await until_async(lambda: len(gated.inside) == 2)
        assert db.execute("select count(holder) as held from noeta.tasks").fetchone() == {"held": 2}
        gated.gate.set()
        await run.result("5")
        assert (await run.task("foreign")).epoch == 0


async def test_blocking_steps_run_together_and_outlive_their_lease(dsn, db):
    app, barrier = App(), threading.Barrier(21)

    @app.workflow
    async def blocking(ctx):
        await ctx.step("block", barrier.wait)

    async with running(app, dsn, concurrency=20, lease=1.5) as run:
        ids = [await run.start(blocking) for _ in range(20)]
        await until_async(lambda: barrier.n_waiting == 20)
        first_lease = (await run.task(ids[-1])).lease_until
        await until_async(lambda: db.execute("select clock_timestamp() > %s as x", [first_lease]).fetchone()["x"])
        await asyncio.to_thread(barrier.wait)
        for task_id in ids:
            await run.result(task_id)
        assert not run.worker.counters["claim_lost"]


async def test_an_open_transaction_on_one_task_holds_up_only_that_task(dsn, db):
    gated = Gated(retry_safe=False)
    async with running(gated.app, dsn, lease=1.5) as run:
        stuck = [await run.start("gated") for _ in range(5)]
        await until_async(lambda: len(gated.inside) == 5)
        with connect(dsn, autocommit=False) as application:
            for task_id in stuck:
                application.execute("select noeta.signal(%s, 'x')", [task_id])
            until = application.execute("select max(lease_until) as at from noeta.tasks").fetchone()["at"]
            gated.gate.set()
            assert await run.result(await run.start("gated")) == "done"
            await until_async(lambda: db.execute("select clock_timestamp() > %s as x", [until]).fetchone()["x"])
        assert [await run.result(task_id) for task_id in stuck] == ["done"] * 5


@pytest.mark.parametrize("style", ["sync", "async"])
async def test_a_transaction_gives_way_to_an_open_one_that_has_its_task(dsn, db, style):
    """Otherwise it would keep its connection, and the rows that the other may want next."""
    app, entered, gate = App(), threading.Event(), threading.Event()
    db.execute("create table account as select 0 as balance")

    def deposit(conn):
        conn.execute("update account set balance = balance + 1")
        entered.set()
        gate.wait()

    async def deposit_async(conn):
        await conn.execute("update account set balance = balance + 1")
        entered.set()
        await until_async(gate.is_set)

    @app.workflow
    async def banking(ctx):
        await ctx.transaction("deposit", deposit if style == "sync" else deposit_async)

    async with running(app, dsn) as run:
        await run.start(banking, task_id="stuck")
        await until_async(entered.is_set)
        with connect(dsn, autocommit=False) as application:
            application.execute("select noeta.signal('stuck', 'x')")
            gate.set()
            await run.result(await run.start(banking))
            application.execute("update account set balance = balance + 10")
        await run.result("stuck")
    assert db.execute("select balance from account").fetchone() == {"balance": 12}


async def test_what_a_transaction_sets_lasts_through_its_deferred_triggers_and_no_longer(dsn, db):
    db.execute("""
        create table orders (tenant text);
        create function stamp() returns trigger language plpgsql as $$
          begin update public.orders set tenant = current_setting('shop.tenant'); return null; end $$;
        create constraint trigger stamp after insert on orders initially deferred for each row execute function stamp()
    """)
    app = App()

    async def order(conn):
        await conn.execute("insert into orders default values; set shop.tenant = 'acme'; set search_path = nowhere")
        conn.row_factory = dict_row
        return conn.info.backend_pid

    async def look(conn):
        cursor = await conn.execute("select pg_backend_pid(), current_setting('shop.tenant'), current_schema()::text")
        return list(await cursor.fetchone())

    @app.workflow
    async def shop(ctx):
        return [await ctx.transaction("order", order), await ctx.transaction("look", look)]

    async with running(app, dsn) as run:
        pid, seen = await run.result(await run.start(shop))
    assert seen == [pid, "", "public"]
    assert db.execute("select tenant from orders").fetchall() == [{"tenant": "acme"}]


async def test_health_is_served_on_ipv6_loopback(dsn):
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as probe:
        port = probe.getsockname()[1]
    async with running(Gated().app, dsn) as run, httpx.AsyncClient(trust_env=False) as http:
        await until_async(lambda: run.worker.health()["listening"])
        with serving_health(run.worker, "::1", port):
            reply = await http.get(f"http://[::1]:{port}/health")
        assert (reply.status_code, reply.json()) == (200, run.worker.health())


async def test_a_killed_listener_is_reported_and_replaced(dsn, db):
    signals = []
    listener = "select pid from pg_stat_activity where datname = current_database() and query ~ 'advisory|select true'"
    listener += " and pid <> pg_backend_pid()"
    async with running(Gated().app, dsn, on_signal=lambda signal: signals.append(signal.name)) as run:
        await until_async(lambda: run.worker.health()["listening"])
        await until_async(lambda: db.execute(f"select pg_terminate_backend(pid, 20000) from ({listener}) l").rowcount)
        db.execute("select noeta.start('quick', task_id => 'unheard')")
        await until_async(lambda: signals == ["listener_down", "listener_up"])
        assert await run.result("unheard") == "quick"
        assert await run.result(await run.start("quick")) == "quick"


async def test_a_task_that_was_locked_when_it_became_due_is_claimed_without_a_poll(dsn):
    with connect(dsn, autocommit=False) as application:
        application.execute("select noeta.start('quick', task_id => 't')")
        application.commit()
        application.execute("select noeta.signal('t', 'x')")
        async with running(Gated().app, dsn) as run:
            await run.result(await run.start("quick"))
            application.rollback()
            assert await run.result("t") == "quick"


@pytest.fixture
def lost_replies(monkeypatch):
    append_many = Kernel.append_many

    async def lose_the_reply(self, *arguments):
        await append_many(self, *arguments)
        raise psycopg.OperationalError("the connection is lost")

    monkeypatch.setattr(Kernel, "append_many", lose_the_reply)


async def test_an_append_whose_reply_is_lost_happens_once(dsn, lost_replies):
    gated = Gated(retry_safe=False)
    gated.gate.set()
    async with running(gated.app, dsn) as run:
        assert await run.result(await run.start("gated", task_id="t")) == "done"
        assert await run.types("t") == ["TaskCreated", "StepStarted", "StepFinished", "TaskEnded"]
    assert gated.calls == ["t"]


async def test_an_append_that_logs_nothing_and_whose_reply_is_lost_happens_once(dsn, db, lost_replies):
    app = App()

    class Sending(Handler):
        kind = "sending"
        initial = fold = lambda *_: None

        async def step(self, state, claim):
            hello = {"task_id": "receiver", "item": {"type": "Say", "message": "hello"}}
            for _ in range(2):
                await claim.append(deliver=[hello, hello | {"dedupe_key": "mine"}], children=[{"kind": "child"}])
            await claim.append(end={"outcome": "completed"})

    app.add(Sending())
    async with running(app, dsn) as run:
        await run.start("other", task_id="receiver")
        await run.result(await run.start("sending"))
        assert (await run.task("receiver")).inbox_seq == 3
    assert db.execute("select count(*) from noeta.tasks where kind = 'child'").fetchone() == {"count": 2}


@pytest.mark.parametrize("mode", ["fast", "immediate"])
async def test_it_rides_out_a_database_restart(server, mode):
    gated, signals = Gated(retry_safe=False), []
    async with running(gated.app, server.dsn, on_signal=lambda signal: signals.append(signal.name)) as run:
        await run.start("gated", task_id="t")
        await until_async(lambda: gated.inside)
        await asyncio.to_thread(server.stop, mode)
        gated.gate.set()
        await until_async(lambda: not gated.inside and "listener_down" in signals)
        await asyncio.to_thread(server.start)
        assert await run.result("t") == "done"
        await until_async(lambda: "listener_up" in signals)
        assert await run.result(await run.start("quick")) == "quick"
    assert gated.calls == ["t"]


async def test_it_stops_work_whose_lease_it_cannot_renew(server):
    gated = Gated()
    async with running(gated.app, server.dsn, lease=2) as run:
        await run.start("gated", task_id="t")
        await until_async(lambda: gated.inside)
        await asyncio.to_thread(server.stop, "fast")
        await until_async(lambda: not gated.inside)
        assert run.worker.counters["claim_lost"] == 1
        gated.gate.set()
        await asyncio.to_thread(server.start)
        assert await run.result("t") == "done"
        assert run.worker.counters["seal"] == 1


async def test_the_wait_for_a_connection_is_not_taken_out_of_the_lease(dsn, db, monkeypatch):
    app, getconn, waited = App(), AsyncConnectionPool.getconn, []

    async def slowly(self):
        await asyncio.sleep(0.2)
        waited.append(time.monotonic())
        return await getconn(self)

    class Timing(Handler):
        kind = "timing"
        initial = fold = lambda *_: None

        async def step(self, state, claim):
            await claim.append(end={"outcome": "completed", "result": claim.lease_left() + time.monotonic()})

    app.add(Timing())
    db.execute("select noeta.start('timing', task_id => 't')")
    monkeypatch.setattr(AsyncConnectionPool, "getconn", slowly)
    async with running(app, dsn, listen=False) as run:
        assert await run.result("t") >= waited[0] + 90


async def test_a_stop_lets_a_running_step_finish(dsn):
    gated = Gated(retry_safe=False)
    async with running(gated.app, dsn, grace=60) as run:
        await run.start("gated", task_id="t")
        await until_async(lambda: gated.inside)
        run.worker.stop()
        slots = run.worker._slots
        await until_async(lambda: slots.free == slots.count - 1)  # A claim that is under way has slots set aside.
        await run.start("quick", task_id="late")
        gated.gate.set()
        assert await run.result("t") == "done"
        assert (await run.task("late")).status == "ready"


async def test_a_step_that_outlasts_the_grace_is_released_and_is_no_crash(dsn):
    gated = Gated()
    async with running(gated.app, dsn) as run:
        await run.start("gated", task_id="t")
        await until_async(lambda: gated.inside)
    gated.gate.set()
    async with running(gated.app, dsn) as run:
        assert await run.result("t") == "done"
        assert "StepAttemptAbandoned" not in await run.types("t")
