"""A migration, with the last release's workers and senders at work."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from noeta_pg import App, Client, SchemaError, Worker, schema
from noeta_pg.worker import _worker
from tests.support import connect, until, until_async
from tests.support.pgbouncer import pgbouncer
from tests.support.processes import Workers
from tests.support.releases import add_tasks, assert_noted, later_release, release_in_steps
from tests.support.roles import as_role
from tests.upgrades import app as stories
from tests.upgrades.finishing import finish, restore
from tests.upgrades.populate import dump, populate

# A retry begins with the views, so that their readers cannot starve it.
RETRIES = "select from pg_locks where relation = 'noeta.tasks'::regclass and not granted and mode ~ 'Exclusive'"


def test_four_installers_get_past_an_open_transaction_while_tasks_keep_finishing(dsn, db, tmp_path, monkeypatch):
    later = later_release(tmp_path)
    results, enough = [], threading.Event()

    def send(name):
        with Client(as_role(dsn, name)) as client:
            for number in itertools.takewhile(lambda _: not enough.is_set(), itertools.count()):
                task_id = client.start("signal")
                client.signal(task_id, "go", number)
                results.append(client.result(task_id, timeout=30) == number)

    def until_more_finish():
        goal = len(results) + 10
        until(lambda: len(results) >= goal or [sender.result() for sender in senders if sender.done()], timeout=60)

    as_role(dsn, "shop", "sender")
    with (
        Workers(stories.__file__, as_role(dsn, "workers", "worker"), tmp_path) as workers,
        ThreadPoolExecutor(8) as pool,
    ):
        old = [workers.start(), workers.start()]
        senders = [pool.submit(send, "shop") for _ in range(3)]
        try:
            until(lambda: all("serves" in worker.output for worker in old), timeout=60)
            until_more_finish()
            monkeypatch.setattr(schema, "MIGRATIONS", later.parent)
            with connect(dsn, autocommit=False) as idle:
                idle.execute("select from noeta.tasks limit 1")
                installs = [pool.submit(schema.install, dsn) for _ in range(4)]
                for _ in range(2):
                    until(lambda: db.execute(RETRIES).rowcount)
                    until_more_finish()
                assert not any(install.done() for install in installs)
            assert sorted(install.result() for install in installs) == [[], [], [], [later.stem]]
            until_more_finish()
        finally:
            enough.set()
        for sender in senders:
            sender.result()
        assert [worker.poll() for worker in old] == [None, None]
    assert all(results)
    assert db.execute("select * from noeta.check()").fetchall() == []


@pytest.mark.parametrize("breaking", [False, True])
async def test_a_running_worker_stops_only_for_a_migration_that_is_breaking(dsn, tmp_path, monkeypatch, breaking):
    app = App()
    app.add(stories.echo)
    checks = []

    async def check(conn, check=schema.check_async):
        await check(conn)
        checks.append(conn)

    monkeypatch.setattr(schema, "check_async", check)
    monkeypatch.setattr(_worker, "_SWEEP_SECONDS", 0.05)
    with monkeypatch.context() as later:
        later.setattr(schema, "MIGRATIONS", later_release(tmp_path, breaking).parent)
        script = schema.script()

    worker = Worker(app, dsn)
    serving = asyncio.create_task(worker.run())
    await until_async(lambda: checks)
    with connect(dsn) as db:
        await asyncio.to_thread(db.execute, script)
    if breaking:
        for running in (serving, Worker(app, dsn).run()):
            with pytest.raises(SchemaError, match="Upgrade the noeta-pg package"):
                await asyncio.wait_for(running, 20)
    else:
        checks.clear()
        await until_async(lambda: len(checks) > 1)
        worker.stop()
        await serving


def test_an_upgrade_through_a_transaction_pooler_leaves_no_lock_or_setting_in_its_sessions(
    dsn, db, tmp_path, monkeypatch
):
    add_tasks(db)
    monkeypatch.setattr(schema, "MIGRATIONS", release_in_steps(tmp_path).parent)
    with pgbouncer(dsn, size=2) as pooled, ThreadPoolExecutor() as threads:
        assert sum(map(len, threads.map(schema.install, [pooled] * 3))) == 1
        assert not db.execute("select from pg_locks where locktype = 'advisory'").rowcount
        with connect(pooled) as a, connect(pooled) as b, a.transaction(), b.transaction():
            assert not any(
                each.execute("select from pg_settings where source = 'session' and name ~ 'path|timeout'").rowcount
                for each in (a, b)
            )
    assert_noted(db)


async def test_the_generator_still_makes_a_dump_that_finishes(postgres, dsn, empty_dsn, tmp_path):
    populate(dsn, tmp_path)
    restore(postgres, empty_dsn, dump(postgres, dsn))
    await finish(empty_dsn)
