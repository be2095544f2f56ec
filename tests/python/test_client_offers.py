"""Signals that share a statement, and statements that are prepared."""

import asyncio

import psycopg
import pytest

from noeta_pg import AsyncClient, Client, InvalidArgument, NoSuchTask
from noeta_pg.client import _offers
from tests.support import connect, until_async

IDS = [f"t{n}" for n in range(30)]
BLOCKED = "select pid from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"


@pytest.fixture
async def client(dsn, db):
    """Each task of IDS waits for the signal "go"."""
    db.execute("select noeta.start('k', null, id) from unnest(%s::text[]) id", [IDS])
    db.execute("""
        select noeta.append(task_id, epoch, '[]', '{"wait": {"on": "signal", "ids": ["go"], "only": true}}')
        from noeta.claim('w', max_tasks => 100)
    """)
    async with AsyncClient(dsn) as client:
        yield client


@pytest.fixture
def gate(dsn, db):
    """Until this connection commits, every offer is stuck."""
    db.execute("alter function noeta.offer rename to real_offer")
    db.execute("""
        create function noeta.offer(deliveries jsonb) returns table (n bigint, seq bigint) language sql as $$
          select pg_advisory_xact_lock_shared(1) where deliveries::text ~ '"t0"';
          select * from noeta.real_offer(deliveries)
        $$
    """)
    with connect(dsn, autocommit=False) as conn:
        conn.execute("select pg_advisory_xact_lock(1)")
        yield conn


def received(db):
    return {row["task_id"]: row["item"]["data"] for row in db.execute("select task_id, item from noeta.inbox")}


def send(client, ids):
    return [asyncio.create_task(client.signal(task_id, "go", task_id)) for task_id in ids]


async def test_signals_in_flight_together_share_a_commit(client, db):
    assert await asyncio.gather(*send(client, IDS)) == [1] * len(IDS)
    assert received(db) == {task_id: task_id for task_id in IDS}
    assert db.execute("select distinct xmin::text from noeta._inbox").rowcount == 1


async def test_each_signal_of_a_batch_gets_its_own_result_or_error(client, db):
    results = await asyncio.gather(
        client.signal("t0", "go", {'"\\': "é\0"}),
        client.signal("nobody", "go"),
        client.signal("nobody", "go", missing_ok=True),
        client.signal("t1", None),
        client.signal("t2", "go", 1, dedupe_key="once"),
        client.signal("t2", "go", 1, dedupe_key="once"),
        client.signal("t3", "go", wake=False),
        client.signal("t4", "go", "x" * 10_000),
        client.signal("t5", "go", 5),
        client.signal("t5", "go", 5),
        return_exceptions=True,
    )
    kinds = [type(result) if isinstance(result, Exception) else result for result in results]
    assert kinds[:8] == [1, NoSuchTask, None, InvalidArgument, 1, 1, 1, 1]
    assert sorted(kinds[8:]) == [1, 2]
    assert received(db) == {"t0": {'"\\': "é\ufffd"}, "t2": 1, "t3": None, "t4": "x" * 10_000, "t5": 5}
    assert (await client.task("t3")).status == "waiting"


async def test_signals_to_a_locked_task_delay_no_others(client, dsn, db):
    with connect(dsn, autocommit=False) as other:
        other.execute("select noeta.signal('t0', 'note')")
        held = send(client, ["t0"] * 15)
        assert await asyncio.gather(*send(client, IDS[1:10])) == [1] * 9
        await until_async(lambda: db.execute(BLOCKED).rowcount >= 9)
        assert await asyncio.gather(*send(client, IDS[10:])) == [1] * 20
    assert sorted(await asyncio.gather(*held)) == list(range(2, 17))


async def test_a_signal_that_is_cancelled_before_its_batch_leaves_is_never_sent(client, db):
    first, second = send(client, IDS[:2])
    await asyncio.sleep(0)
    first.cancel()
    assert await second == 1
    assert list(received(db)) == ["t1"]


async def test_cancelling_a_signal_in_a_stuck_batch_withdraws_it_and_no_other(client, db, gate):
    first, *others = send(client, IDS[:3])
    await until_async(lambda: db.execute(BLOCKED).rowcount)
    first.cancel()
    await asyncio.wait([first])
    assert first.cancelled()
    assert not db.execute(BLOCKED).rowcount
    gate.commit()
    assert await asyncio.gather(*others) == [1, 1]
    assert sorted(received(db)) == ["t1", "t2"]


async def test_a_lost_connection_fails_the_calls_on_it_and_neither_holds_up_nor_fails_later_ones(client, db, gate):
    lost = send(client, IDS[:3])
    await until_async(lambda: db.execute(BLOCKED).rowcount)
    assert await client.signal("t3", "go") == 1
    db.execute(f"select pg_terminate_backend(pid) from ({BLOCKED}) blocked")
    errors = await asyncio.gather(*lost, return_exceptions=True)
    assert [type(error) for error in set(errors)] == [psycopg.errors.AdminShutdown] * 3
    assert await client.signal("t4", "go") == 1
    assert sorted(received(db)) == ["t3", "t4"]


async def test_each_signal_raises_when_there_is_no_connecting(dsn):
    async with AsyncClient(f"{dsn} dbname=missing") as client:
        for error in await asyncio.gather(*send(client, IDS[:2]), return_exceptions=True):
            assert isinstance(error, psycopg.OperationalError)
            assert '"missing" does not exist' in str(error)


async def test_more_signals_than_a_batch_holds_all_arrive(client, monkeypatch):
    monkeypatch.setattr(_offers, "_MAX_SIGNALS", 4)
    assert await asyncio.gather(*send(client, IDS)) == [1] * len(IDS)


async def test_signals_go_singly_on_a_schema_that_takes_no_offers(client, db):
    db.execute("drop function noeta.offer")
    assert await asyncio.gather(*send(client, IDS[:3])) == [1] * 3
    assert await client.signal("t3", "go") == 1


def test_a_busy_connection_prepares_its_verbs_and_outlives_their_functions(dsn, db):
    def replace_cancel(body):
        db.execute("drop function noeta.cancel")
        signature = "noeta.cancel(text, text, boolean, text, text)"
        db.execute(f"create function {signature} returns bigint language sql as $${body}$$")

    with Client(dsn) as client:
        replace_cancel("select count(*) from pg_prepared_statements")
        assert [client.cancel("t") for _ in range(7)] == [0, 0, 0, 0, 0, 1, 1]
        for _ in range(7):
            client.tasks()
        replace_cancel("select 100 + count(*) from pg_prepared_statements")
        assert client.cancel("t") == 101
