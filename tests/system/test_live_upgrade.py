"""A migration, with 0.1.0's real workers and senders at work."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from noeta_pg import App, SchemaError, Worker, schema
from noeta_pg.worker import _worker
from tests.support import connect, until, until_async
from tests.support.pgbouncer import pgbouncer
from tests.support.releases import TODAY, add_tasks, assert_noted, first_release, later_release, release_in_steps
from tests.support.roles import as_role
from tests.upgrades import stories
from tests.upgrades.app import echo
from tests.upgrades.finishing import finish, restore
from tests.upgrades.populate import dump, populate
from tests.upgrades.telling import ending, send

# A retry begins with the views, so that their readers cannot starve it.
RETRIES = "select from pg_locks where relation = 'noeta.tasks'::regclass and not granted and mode ~ 'Exclusive'"


class Senders:
    """Each thread plays one story after another. Every story must end as it does on 0.1.0."""

    # Those whose ending does not depend on which release began them.
    KINDS = ("namesakes", "family", "clean_up", "clerk")

    def __init__(self, dsn):
        self._finished = dict.fromkeys(self.KINDS, 0)
        self._enough = threading.Event()
        self._pool = ThreadPoolExecutor(len(self.KINDS))
        self._threads = [self._pool.submit(self._play, dsn, kind) for kind in self.KINDS]

    def until_more_finish(self):
        goal = {kind: count + 2 for kind, count in self._finished.items()}

        def reached():
            for thread in self._threads:
                assert not thread.done(), thread.result()
            return all(self._finished[kind] >= goal[kind] for kind in goal)

        until(reached, timeout=60)

    def _play(self, dsn, kind):
        at_rest = "select from noeta.tasks where root_id = %s having bool_and(status in ('waiting', 'ended'))"
        with connect(dsn, prepare_threshold=None) as db:
            while not self._enough.is_set():
                task_id = f"{kind} {self._finished[kind]}"
                for number in range(len(stories.STORIES[kind].rounds)):
                    send(db, task_id, kind, number)
                    until(lambda task_id=task_id: db.execute(at_rest, [task_id]).rowcount, timeout=60)
                assert ending(db, task_id) == stories.STORIES[kind].ends
                self._finished[kind] += 1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._enough.set()
        for thread in self._threads:
            thread.result()
        self._pool.shutdown()


def test_the_first_releases_workers_work_through_an_upgrade_and_then_beside_todays(empty_dsn, tmp_path, monkeypatch):
    """The upgrade goes one migration past today's, so that it always needs the hottest table."""
    dsn, old, later = empty_dsn, first_release(tmp_path), later_release(tmp_path)
    old.run("-m", "noeta_pg", "install", "--dsn", dsn)
    serving = as_role(dsn, "workers", "worker")
    (tmp_path / "today").mkdir()
    with (
        connect(dsn) as db,
        old.workers(stories.__file__, serving, tmp_path) as old_workers,
        TODAY.workers(stories.__file__, serving, tmp_path / "today") as new_workers,
        ThreadPoolExecutor(4) as pool,
    ):
        veterans = [old_workers.start(), old_workers.start()]
        until(lambda: all("serves" in worker.output for worker in veterans), timeout=60)
        with Senders(as_role(dsn, "shop", "approver")) as senders:
            senders.until_more_finish()
            monkeypatch.setattr(schema, "MIGRATIONS", later.parent)
            with connect(dsn, autocommit=False) as idle:
                idle.execute("select from noeta.tasks limit 1")
                installs = [pool.submit(schema.install, dsn) for _ in range(4)]
                until(lambda: db.execute(RETRIES).rowcount)
                senders.until_more_finish()
                assert not any(install.done() for install in installs)
            pending = [migration.path.stem for migration in schema._migrations()[1:]]
            assert sorted(install.result() for install in installs) == [[], [], [], pending]
            senders.until_more_finish()
            assert "up to date" in old.run("-m", "noeta_pg", "install", "--dsn", serving)

            new = new_workers.start()
            until(lambda: "serves" in new.output, timeout=60)
            for _ in range(3):
                senders.until_more_finish()

            assert [worker.poll() for worker in veterans] == [None, None]
            for worker in veterans:
                worker.terminate()
            assert [worker.wait(60) for worker in veterans] == [0, 0]
            senders.until_more_finish()
        assert db.execute("select * from noeta.check()").fetchall() == []


@pytest.mark.parametrize("breaking", [False, True])
async def test_a_running_worker_stops_only_for_a_migration_that_is_breaking(dsn, tmp_path, monkeypatch, breaking):
    app = App()
    app.add(echo)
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
