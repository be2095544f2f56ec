"""A real streaming replica takes over, and one DSN names both servers."""

import asyncio
import json
import subprocess
import threading

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from noeta_pg import App, AsyncClient, Client, Event, Handler, current_step
from noeta_pg.cli import main
from noeta_pg.embedded._server import TemporaryServer
from tests.support import connect, until, until_async
from tests.support.running import running


class Pair:
    def __init__(self, primary, replica):
        self.primary, self.replica = primary, replica
        self.dsn = self.dsn_of(primary, replica)

    def dsn_of(self, *servers):
        return make_conninfo(self.primary.dsn, host=",".join(conninfo_to_dict(s.dsn)["host"] for s in servers))

    def catch_up(self):
        [(lsn,)] = query(self.primary, "select pg_current_wal_lsn()::text")
        until(lambda: query(self.replica, f"select where pg_last_wal_replay_lsn() >= '{lsn}'"))

    def cut_off_the_replica(self):
        self.catch_up()
        set_for_all(self.replica, "primary_conninfo", "")
        until(lambda: not query(self.replica, "select from pg_stat_wal_receiver"))

    def promote(self):
        assert query(self.replica, "select pg_promote()") == [(True,)]

    def crash_and_promote(self):
        self.primary.stop("immediate")
        self.promote()

    def demote_and_promote(self):
        """The old primary keeps its connections, but refuses their writes."""
        set_for_all(self.primary, "default_transaction_read_only", "on")
        self.catch_up()
        self.promote()


def query(server, text):
    with psycopg.connect(server.dsn, autocommit=True) as conn:
        cursor = conn.execute(text)
        return cursor.fetchall() if cursor.rownumber is not None else None


def set_for_all(server, name, value):
    query(server, f"alter system set {name} = '{value}'")
    query(server, "select pg_reload_conf()")
    until(lambda: query(server, f"show {name}") == [(value,)])


@pytest.fixture
def pair(server):
    query(server, "create table ledger (epoch bigint)")
    replica = TemporaryServer()
    copy = ["--dbname", server.dsn, "--pgdata", replica.folder / "data", "--write-recovery-conf", "--checkpoint=fast"]
    subprocess.run([server.bin / "pg_basebackup", "--no-sync", *copy], check=True)
    with replica:
        yield Pair(server, replica)


class SlowTwice(Handler):
    kind = "slow_twice"

    def __init__(self, hold):
        self._hold = hold

    def initial(self):
        return 0

    def fold(self, count, event):
        return count + (event.type == "Held")

    async def step(self, count, claim):
        if count < 2:
            await claim.append(Event("Held", {"epoch": await self._hold(claim.epoch)}))
        else:
            await claim.append(end={"outcome": "completed", "result": claim.epoch})


class Shop:
    """An app for one worker, whose slow step returns when the test says."""

    def __init__(self):
        self.app, self.gate, self.epochs = App(), asyncio.Event(), []

        def book(conn):
            conn.execute("insert into ledger values (%s)", [current_step().epoch])

        async def book_async(conn):
            await conn.execute("insert into ledger values (%s)", [current_step().epoch])

        @self.app.workflow
        async def booking(ctx):
            await ctx.transaction("sync", book)
            await ctx.transaction("async", book_async)
            return "booked"

        @self.app.workflow
        async def approved(ctx):
            return await ctx.approve("Go on?")

        @self.app.workflow
        async def slow(ctx):
            epoch = await ctx.step("slow", self.hold, retry_safe=True)
            await ctx.transaction("book", book)
            return epoch

        self.app.add(SlowTwice(self.hold))

    async def hold(self, epoch=None):
        self.epochs.append(epoch := epoch or current_step().epoch)
        await self.gate.wait()
        self.gate.clear()
        return epoch


def connections(server):
    return query(server, "select query from pg_stat_activity where application_name like 'noeta-pg worker%'")


@pytest.mark.parametrize("failover", [Pair.crash_and_promote, Pair.demote_and_promote])
async def test_workers_and_clients_move_over(pair, failover):
    shop, results = Shop(), []
    async with running(shop.app, pair.dsn, lease=9, poll=0.5) as run, AsyncClient(pair.dsn) as watcher:
        await asyncio.gather(*[run.result(await run.start("booking")) for _ in range(5)])  # Every pool has connections.
        await run.waiting(await run.start("approved", task_id="waiting"))
        await run.start("slow", task_id="running")
        await until_async(lambda: shop.epochs)

        def follow():
            with Client(pair.dsn) as client:
                results.append(client.result("waiting", timeout=60))

        threading.Thread(target=follow, daemon=True).start()
        following = asyncio.create_task(watcher.result("running", timeout=60))
        listening = "select from pg_stat_activity where application_name = 'noeta-pg client' and query ~ '^listen'"
        await until_async(lambda: len(query(pair.primary, listening)) >= 2)
        await asyncio.to_thread(pair.catch_up)
        await asyncio.to_thread(failover, pair)
        shop.gate.set()

        if failover is Pair.demote_and_promote:  # A client learns of it from a call, and repeats none.
            with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
                await run.start("booking")
        assert await run.result(await run.start("booking")) == "booked"
        await run.answer("waiting", "approval-0", "allow")
        assert [await following] == shop.epochs
        assert await until_async(lambda: results) == [True]
        await until_async(lambda: run.worker.counters["listener_up"] and run.worker.health()["listening"])
        assert not run.worker.counters["claim_lost"]
        if pair.primary.running:
            await until_async(lambda: not connections(pair.primary))

    assert query(pair.replica, "select count(*) from ledger") == [(13,)]
    assert query(pair.replica, "select * from noeta.check()") == []


async def test_an_idle_worker_that_only_polls_leaves_a_demoted_server(pair):
    async with running(Shop().app, pair.dsn, listen=False, poll=0.1) as run:
        await run.result(await run.start("booking"))
        await asyncio.to_thread(pair.demote_and_promote)
        await until_async(lambda: not connections(pair.primary), timeout=6)  # A sweep, which writes, is further off.


async def test_a_replica_that_is_named_first_is_passed_over(pair):
    async with running(Shop().app, pair.dsn_of(pair.replica, pair.primary)) as run:
        assert await run.result(await run.start("booking")) == "booked"
        assert not connections(pair.replica)


async def test_a_client_on_a_replica_follows_by_polling(pair):
    async with running(Shop().app, pair.dsn) as run, AsyncClient(pair.replica.dsn) as reader:
        await run.waiting(await run.start("approved", task_id="t"))
        await asyncio.to_thread(pair.catch_up)
        async for event in reader.watch("t"):
            if event.type == "Waiting":
                await run.answer("t", "approval-0", "allow")
        assert event.data["result"] is True


async def test_the_holder_of_a_claim_that_the_replica_never_had_cannot_pass_the_fence(pair):
    stale, fresh = Shop(), Shop()
    query(pair.primary, "select noeta.start('slow', task_id => 't')")
    pair.cut_off_the_replica()
    # With its one slot taken and no renewal due, it neither claims the task again nor hears that it has lost it.
    async with running(stale.app, pair.dsn, concurrency=1, listen=False) as first:
        await until_async(lambda: stale.epochs)
        await asyncio.to_thread(pair.crash_and_promote)
        async with running(fresh.app, pair.dsn) as second:
            await until_async(lambda: fresh.epochs)
            await second.logged("t", "StepStarted")
            log = await second.events("t")  # The same as the stale worker's, so only the epoch tells the two apart.
            stale.gate.set()
            await until_async(lambda: first.worker.counters["claim_lost"])
            assert await second.events("t") == log
            fresh.gate.set()
            assert [await second.result("t")] == fresh.epochs > stale.epochs

    assert query(pair.replica, "select epoch from ledger") == [tuple(fresh.epochs)]
    assert query(pair.replica, "select * from noeta.check()") == []


async def test_a_holder_whose_last_appends_the_replica_never_had_lets_go_and_the_task_goes_on(pair):
    shop = Shop()
    query(pair.primary, "select noeta.start('slow_twice', task_id => 't')")
    async with running(shop.app, pair.dsn, listen=False) as run:
        await until_async(lambda: shop.epochs)
        await asyncio.to_thread(pair.cut_off_the_replica)
        shop.gate.set()
        await until_async(lambda: len(shop.epochs) == 2)
        await asyncio.to_thread(pair.crash_and_promote)
        shop.gate.set()
        await until_async(lambda: run.worker.counters["claim_lost"])

    with connect(pair.dsn_of(pair.replica)) as db:
        db.execute("update noeta._task set lease_until = now(); delete from noeta._renewal")  # Rather than wait.
    async with running(shop.app, pair.dsn) as run:
        for attempts in (3, 4):
            await until_async(lambda attempts=attempts: len(shop.epochs) == attempts)
            shop.gate.set()
        assert await run.result("t") == shop.epochs[-1]
    assert query(pair.replica, "select * from noeta.check()") == []


def test_doctor_finds_the_replica_that_blocks_vacuum(pair):
    query(pair.primary, "select pg_create_physical_replication_slot('standby')")
    set_for_all(pair.replica, "hot_standby_feedback", "on")
    set_for_all(pair.replica, "primary_slot_name", "standby")
    until(lambda: query(pair.primary, "select from pg_replication_slots where xmin is not null"))
    pair.replica.stop()
    query(pair.primary, "do $$ begin for n in 0..100000 loop perform pg_current_xact_id(); commit; end loop; end $$")

    result = CliRunner().invoke(main, ["doctor", "--json", "--dsn", pair.primary.dsn])
    [found] = json.loads(result.stdout)["old transactions"]
    query(pair.primary, found["advice"].rpartition(": ")[2])
    assert CliRunner().invoke(main, ["doctor", "--dsn", pair.primary.dsn]).exit_code == 0
