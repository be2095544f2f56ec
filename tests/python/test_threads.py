"""The threads that sync steps run in."""

import asyncio
import gc
import threading
import time

import pytest
from django import db as django_db
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from noeta_pg import App, AsyncClient, StepInfo
from noeta_pg._steps import StepThreads, in_thread, running_step
from tests.support import until, until_async
from tests.support.orms import set_up_django
from tests.support.running import running

_OPEN = "select from pg_stat_activity where application_name = 'orm' and datname = current_database()"


@pytest.fixture(autouse=True)
def _no_help_from_the_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("pool", [None, {"min_size": 1, "max_size": 1, "timeout": 5}])
async def test_django_steps_give_their_connections_back_even_when_they_fail(dsn, db, monkeypatch, pool):
    set_up_django()
    given = conninfo_to_dict(dsn)
    options = {**given, "application_name": "orm", "pool": pool}
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": given["dbname"], "OPTIONS": options}
    connections = django_db.ConnectionHandler({"default": {**database, "CONN_MAX_AGE": 0 if pool else None}})
    monkeypatch.setattr(django_db, "connections", connections)

    def divide(by):
        with connections["default"].cursor() as cursor:
            cursor.execute("select 6 / %s", [by])
            return cursor.fetchone()[0]

    app = App()

    @app.workflow
    async def queries(ctx):
        return [
            (await asyncio.gather(ctx.step("divide", divide, by), return_exceptions=True)) == [3] for by in (2, 0, 2)
        ]

    async with running(app, dsn) as run:
        assert await run.result(await run.start(queries)) == [True, False, True]
    await until_async(lambda: db.execute(_OPEN).rowcount == (1 if pool else 0))
    await in_thread(lambda: connections["default"].close_pool())


@pytest.fixture
def engine(dsn, db):
    db.execute("create table notes (note text)")
    engine = create_engine(
        "postgresql+psycopg://", connect_args=conninfo_to_dict(dsn), pool_size=1, max_overflow=0, pool_timeout=15
    )
    yield engine
    engine.dispose()


async def test_a_scoped_session_that_a_step_leaves_open_is_rolled_back_and_reaches_no_other_step(dsn, db, engine):
    scoped = scoped_session(sessionmaker(engine))

    def write(note):
        session = scoped()
        session.execute(text("insert into notes values (:note)"), {"note": note})
        if note == "failed":
            raise ValueError(note)
        if note == "committed":
            session.commit()

    app = App()

    @app.workflow
    async def writes(ctx):
        for note in ("left open", "failed", "committed"):
            await asyncio.gather(ctx.step("write", write, note), return_exceptions=True)

    async with running(app, dsn) as run:
        await run.result(await run.start(writes))
    assert db.execute("select note from notes").fetchall() == [{"note": "committed"}]


async def test_a_session_that_the_program_still_holds_stays_open(db, engine):
    with Session(engine) as session:
        await in_thread(lambda: session.execute(text("insert into notes values ('kept')")).close())
        await in_thread(session.commit)
    assert db.execute("select note from notes").fetchall() == [{"note": "kept"}]


def submit_for(task_id, function):
    token = running_step.set(StepInfo(task_id, "step", "key", 1))
    try:
        return StepThreads().submit(function)
    finally:
        running_step.reset(token)


def test_any_number_of_one_tasks_steps_can_wait_for_each_other():
    barrier = threading.Barrier(300, timeout=30)
    futures = [submit_for("t", barrier.wait) for _ in range(300)]
    assert sorted(future.result() for future in futures) == list(range(300))


def test_a_crowd_of_computing_steps_holds_up_neither_its_caller_nor_another_task():
    over = threading.Event()

    def compute():
        deadline = time.monotonic() + 30
        while not over.is_set() and time.monotonic() < deadline:
            pass

    try:
        crowd = [submit_for("crowd", compute) for _ in range(400)]
        until(crowd[2].running)
        for _ in range(5):
            assert submit_for("other", lambda: "ran").result(20) == "ran"
        assert sum(future.cancel() for future in reversed(crowd)) > 350
    finally:
        over.set()


async def test_a_step_fails_if_the_system_has_no_thread_for_it_and_later_steps_run(monkeypatch):
    start = threading.Thread.start

    def refuse(thread):
        if thread.name == "noeta-step":
            raise RuntimeError("can't start new thread")
        start(thread)

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError, match="can't start new thread"):
            await in_thread(int)
    assert await in_thread(int) == 0


def test_an_async_client_serves_one_busy_loop_after_another_and_several_at_once(dsn):
    client = AsyncClient(dsn)

    async def crowd():
        ids = await asyncio.gather(*(client.start("job") for _ in range(15)))
        waits = await asyncio.gather(*(client.result(each, 0) for each in ids), return_exceptions=True)
        return {type(wait).__name__ for wait in waits}

    assert [asyncio.run(crowd()) for _ in range(2)] == [{"WaitTimeout"}] * 2
    together = [StepThreads().submit(asyncio.run, crowd()) for _ in range(2)]
    assert [each.result(20) for each in together] == [{"WaitTimeout"}] * 2
    asyncio.run(client.close())
