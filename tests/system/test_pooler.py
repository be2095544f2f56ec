"""Everything through a real PgBouncer, which has fewer sessions than there are connections to it."""

import asyncio
import json
import threading
from contextlib import ExitStack

import psycopg
import pytest
from click.testing import CliRunner

from noeta_pg import App, AsyncClient, Client, NoSuchTask
from noeta_pg.agent import Agent, tool
from noeta_pg.cli import main
from noeta_pg.client import _following
from tests.support import connect, until_async
from tests.support.pgbouncer import pgbouncer
from tests.support.running import running
from tests.support.scripted import Scripted, call

SESSIONS = 4

app = App()
app.add(Agent("teller", model=Scripted(call("pay"), "Paid."), tools=[tool(lambda: "paid", name="pay", approval=True)]))


def book(conn, name):
    conn.execute("insert into ledger values (%s)", [name])
    conn.execute("set search_path = nowhere; set default_transaction_read_only = on; set timezone = 'Asia/Tokyo'")


async def book_async(conn, name):
    await conn.execute("insert into ledger values (%s)", [name])
    await conn.execute("set statement_timeout = '1 h'; set application_name = 'mine'")


@app.workflow
async def child(ctx, number):
    for _ in range(3):  # Often enough that psycopg would prepare the statements.
        await ctx.transaction("sync", book, f"sync {number}")
        await ctx.transaction("async", book_async, f"async {number}")
    return number


@app.workflow
async def parent(ctx, count):
    assert await ctx.approve("Go on?")
    await ctx.sleep(0.05)
    return sum(await ctx.join([await ctx.spawn(child, number) for number in range(count)]))


@app.workflow
async def stuck(ctx):
    await ctx.step("hang", asyncio.Event().wait, retry_safe=True)


@pytest.fixture
def pooled(dsn):
    with pgbouncer(dsn, size=SESSIONS) as pooled:
        yield pooled


def in_every_session(pooled, query):
    with ExitStack() as stack:
        conns = [stack.enter_context(connect(pooled, autocommit=False)) for _ in range(SESSIONS)]
        return [row for conn in conns for row in conn.execute(query)]


def cli(*arguments):
    return json.loads(CliRunner().invoke(main, [*arguments, "--json"], catch_exceptions=False).stdout)


def test_install_and_doctor(empty_dsn):
    with pgbouncer(empty_dsn, size=SESSIONS) as pooled:
        assert cli("install", "--dsn", pooled)["applied"]
        assert not cli("install", "--dsn", pooled)["applied"]
        [found] = cli("doctor", "--dsn", pooled)["notifications"]
        assert "transaction pooler" in found["problem"]
        assert not any(cli("doctor", "--deep", "--dsn", pooled, "--listen-dsn", empty_dsn).values())
        assert not in_every_session(pooled, "select pg_listening_channels()")
        assert not in_every_session(pooled, "select from pg_locks where locktype = 'advisory'")


async def test_a_workers_calls_are_read_committed_whatever_the_default(dsn, db):
    level = "show transaction_isolation"
    db.execute("create table ledger (name text)")
    db.execute(f"alter database {db.info.dbname} set default_transaction_isolation = serializable")
    with pgbouncer(dsn, size=SESSIONS) as pooled:
        async with running(app, pooled, poll=0.05) as run:
            kernel = run.worker._host.kernel
            with pytest.raises(psycopg.errors.DivisionByZero):
                await kernel.call("select 1 / 0")
            assert await kernel.call(level) == [{"transaction_isolation": "read committed"}]
            assert await run.result(await run.start(child, 1)) == 1
        assert in_every_session(pooled, level) == [{"transaction_isolation": "serializable"}] * SESSIONS


@pytest.mark.parametrize("direct", [False, True], ids=["polling", "with a direct listener"])
async def test_everything_works_and_leaves_the_sessions_as_they_were(pooled, dsn, db, direct, monkeypatch):
    db.execute("create table ledger (name text)")
    listen_dsn, signals = dsn if direct else None, []
    if direct:  # Only a notification can be in time. So a watch must not give way to a lock, and leave it to a poll.
        monkeypatch.setattr(_following, "POLL_SECONDS", 60)
        monkeypatch.setattr(_following, "WATCH", _following.WATCH.replace("20ms", "20s"))
    options = {"listen_dsn": listen_dsn, "poll": 60 if direct else 0.1, "on_signal": signals.append}

    def watch():
        with Client(pooled, listen_dsn=listen_dsn) as client:
            watched.extend(event.type for event in client.watch("flow"))

    async with running(app, pooled, **options) as run, AsyncClient(pooled, listen_dsn=listen_dsn) as client:
        await run.start(parent, 12, "flow")
        await run.start("teller", "pay", "chat")
        watched = []
        (watcher := threading.Thread(target=watch, daemon=True)).start()
        await until_async(lambda: "Waiting" in watched)
        for task_id in ("flow", "chat"):
            [request] = await run.requests(task_id)
            await run.answer(task_id, request.request_id, "allow")

        assert await asyncio.wait_for(client.result("flow"), 30) == 66
        async with asyncio.timeout(30):
            async for entry in client.watch_transcript("chat"):
                if (entry.role, entry.text) == ("assistant", "Paid."):
                    break
        await until_async(lambda: not watcher.is_alive())
        assert watched == await run.types("flow")

        await run.logged(await run.start(stuck, task_id="stuck"), "StepStarted")
        await run.cancel("stuck")
        await run.logged("stuck", "TaskEnded")
        assert run.worker.health()["listening"] == direct
        assert [(each.name, "listen_dsn" in each.detail) for each in signals] == [("listener_down", True)] * (
            not direct
        )

    assert db.execute("select count(*), count(distinct name) as names from ledger").fetchone() == {
        "count": 72,
        "names": 24,
    }
    assert not db.execute("select * from noeta.check()").fetchall()
    settings = "select name, setting from pg_settings where name <> 'application_name'"  # PgBouncer sets that one.
    fresh = db.execute(settings).fetchall()
    assert [setting for setting in in_every_session(pooled, settings) if setting not in fresh] == []
    assert not in_every_session(pooled, "select pg_listening_channels()")
    assert not in_every_session(pooled, "select name from pg_prepared_statements")


async def test_in_session_mode_it_listens_through_the_pooler(dsn):
    with pgbouncer(dsn, mode="session", size=20) as pooled:
        async with running(app, pooled) as run:
            await until_async(lambda: run.worker.health()["listening"])
            assert await run.requests(await run.start(parent, 0))


async def test_a_busy_client_prepares_nothing_through_it(pooled):
    async with AsyncClient(pooled) as client:
        for _ in range(10):
            await client.signal(await client.start("k"), "go")
    assert not in_every_session(pooled, "select name from pg_prepared_statements")


def test_a_clients_tenant_never_reaches_the_next_user_of_a_pooled_session(dsn):
    with pgbouncer(dsn, size=1) as pooled, Client(pooled) as everyone, Client(pooled, tenant="acme") as acme:
        for count in range(1, 9):
            acme.start("k")
            everyone.for_tenant("zenith").start("k")
            with pytest.raises(NoSuchTask):
                acme.cancel(everyone.start("k"))
            assert [task.tenant for task in acme.tasks()] == ["acme"] * count
            assert len(everyone.tasks()) == 3 * count
