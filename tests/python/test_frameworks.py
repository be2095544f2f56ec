"""A client joins the transaction of SQLAlchemy or Django, on the psycopg connection beneath it."""

import asyncio
import json
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import psycopg
import psycopg2
import pytest
from django import db as django_db
from django.conf import settings
from django.db import transaction
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from noeta_pg import AsyncClient, Client, NoetaError, NoSuchTask
from tests.support.orms import set_up_django

URL = "postgresql+psycopg://"
OWN_JSON = {"json_deserializer": lambda raw: ("theirs", json.loads(raw))}


class Abandon(Exception):
    pass


@contextmanager
def session(dsn):
    engine = create_engine(URL, connect_args=conninfo_to_dict(dsn), **OWN_JSON)
    with Session(engine) as session:
        yield SimpleNamespace(
            transaction=session.begin,
            savepoint=session.begin_nested,
            value=lambda sql: session.scalar(text(sql)),
            call=lambda verb, *args: getattr(Client(session.connection().connection.driver_connection), verb)(*args),
        )
    engine.dispose()


@contextmanager
def async_session(dsn):
    engine = create_async_engine(URL, connect_args=conninfo_to_dict(dsn), **OWN_JSON)
    session = AsyncSession(engine)

    async def call(verb, *args):
        raw = await (await session.connection()).get_raw_connection()
        return await getattr(AsyncClient(raw.driver_connection), verb)(*args)

    @contextmanager
    def entered(block):
        runner.run(block.__aenter__())
        try:
            yield
        except BaseException as error:
            runner.run(block.__aexit__(type(error), error, error.__traceback__))
            raise
        runner.run(block.__aexit__(None, None, None))

    with asyncio.Runner() as runner:
        yield SimpleNamespace(
            transaction=lambda: entered(session.begin()),
            savepoint=lambda: entered(session.begin_nested()),
            value=lambda sql: runner.run(session.scalar(text(sql))),
            call=lambda *args: runner.run(call(*args)),
        )
        runner.run(session.close())
        runner.run(engine.dispose())


@contextmanager
def django(dsn, use_tz=True):
    set_up_django()
    settings.USE_TZ = use_tz
    options = conninfo_to_dict(dsn)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options["dbname"], "OPTIONS": options}
    django_db.connections["default"] = django_db.ConnectionHandler({"default": database})["default"]

    def value(sql):
        with django_db.connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchone()[0]

    with closing(django_db.connection):
        yield SimpleNamespace(
            transaction=transaction.atomic,
            savepoint=transaction.atomic,
            value=value,
            call=lambda verb, *args: getattr(Client(django_db.connection.connection), verb)(*args),
        )


def django_with_naive_times(dsn):
    return django(dsn, use_tz=False)


@pytest.fixture(params=[session, async_session, django, django_with_naive_times])
def app(request, dsn, db):
    db.execute("create table orders (id text)")
    with request.param(dsn) as app:
        yield app


def order(app, name):
    app.call("start", "job", None, name)  # First, so that it may be what opens the transaction.
    app.value(f"insert into orders values ('{name}') returning id")


def committed(db):
    [orders, tasks] = [
        [row["id"] for row in db.execute(f"select {source} order by 1")]
        for source in ("id from orders", "task_id as id from noeta.tasks")
    ]
    assert orders == tasks
    return tasks


def test_only_what_commits_is_sent(app, db):
    with suppress(Abandon), app.transaction():
        order(app, "rolled back")
        raise Abandon
    with app.transaction():
        order(app, "a")
        with suppress(Abandon), app.savepoint():
            order(app, "undone")
            app.call("signal", "a", "undone")
            raise Abandon
        with app.savepoint():
            order(app, "b")
            app.call("signal", "a", "kept")
        with pytest.raises(NoetaError, match="inside your transaction"):
            app.call("result", "a", 0)
        assert committed(db) == []
    assert committed(db) == ["a", "b"]
    assert db.execute("select item ->> 'name' as name from noeta.inbox").fetchall() == [{"name": "kept"}]


def test_a_refusal_undoes_the_transaction_or_only_its_savepoint(app, db):
    def refused():
        order(app, "refused")
        app.call("signal", "nobody", "paid")

    with pytest.raises(NoSuchTask, match="nobody"), app.transaction():
        refused()
    with app.transaction(), pytest.raises(NoSuchTask):
        refused()
    with app.transaction():
        order(app, "a")
        with pytest.raises(NoSuchTask), app.savepoint():
            refused()
        order(app, "b")
    assert committed(db) == ["a", "b"]


def test_results_are_a_plain_connections_and_the_frameworks_own_stay_its_own(app, dsn, db):
    def own():
        reads = ["'[1]'::jsonb", "timestamptz '2030-01-01Z'", "current_setting('TimeZone')"]
        return [repr(app.value(f"select {read}")) for read in reads]

    wait = {"on": "approval", "ids": ["r"], "detail": {"r": {"prompt": "Pay?"}}}
    reads = [("task", "t"), ("tasks",), ("events", "t"), ("requests",), ("transcript", "t"), ("usage", "t")]
    with Client(dsn) as plain:
        plain.start("job", {"é": [1.5, None, "%s"]}, "t")
        db.execute(
            "select noeta.append(task_id, epoch, patch => %s) from noeta.claim('w')", [json.dumps({"wait": wait})]
        )
        with app.transaction():
            before = own()
            assert before[0] != "[1]"
            for verb, *args in reads:
                assert app.call(verb, *args) == getattr(plain, verb)(*args)
            plain.answer("t", "r", "deny")
            lost = plain.answer("t", "r", "allow")  # First: the transaction's call locks the task.
            assert app.call("answer", "t", "r", "allow") == lost
            assert own() == before


def test_a_wrong_object_is_told_what_to_pass(dsn):
    class OwnSession(Session):
        pass

    engine = create_engine(URL, connect_args=conninfo_to_dict(dsn))
    with engine.connect() as conn, django(dsn), closing(psycopg2.connect(dsn)) as old:
        for advice, targets in {
            r"session\.connection\(\)\.connection\.driver_connection": [OwnSession(), engine, conn, conn.connection],
            r"get_raw_connection\(\)\)\.driver_connection": [AsyncSession()],
            r"django\.db\.connection\.connection": [django_db.connection, django_db.connections["default"]],
            "not psycopg2's connection. It needs psycopg 3": [old],
        }.items():
            for target in targets:
                for client in (Client, AsyncClient):
                    with pytest.raises(TypeError, match=advice):
                        client(target)
        with pytest.raises(TypeError, match="Pass it to Client"):
            AsyncClient(conn.connection.driver_connection)
    engine.dispose()


async def test_an_async_connection_is_sent_to_the_async_client(dsn):
    async with await psycopg.AsyncConnection.connect(dsn) as conn:
        with pytest.raises(TypeError, match="Pass it to AsyncClient"):
            Client(conn)
