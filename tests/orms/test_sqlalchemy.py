"""SQLAlchemy inside `ctx.transaction`."""

import asyncio
import itertools
import json
import subprocess
import sys
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import DateTime, create_engine, insert, select, text
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, scoped_session, sessionmaker

from noeta_pg import App, Client, TaskFailed
from noeta_pg.sqlalchemy import connection, session
from tests.support import until_async
from tests.support.orms import state_of
from tests.support.running import running

ESCAPE = r"RuntimeError: This SQLAlchemy engine.* `noeta_pg\.sqlalchemy\.session\(conn\)`"


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    data: Mapped[dict | None] = mapped_column(JSONB)
    key: Mapped[uuid.UUID | None]
    at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))


def adding(name):
    return insert(Order).values(name=name)


@pytest.fixture
async def engine(dsn):
    """Makes engines of the user's own."""
    made = []

    def engine(driver="psycopg", dsn=dsn, options="", **more):
        create = create_async_engine if driver == "psycopg_async" else create_engine
        arguments = {**conninfo_to_dict(dsn), "options": options}
        made.append(create(f"postgresql+{driver}://", connect_args=arguments, **more))
        return made[-1]

    yield engine
    for each in made:
        if disposal := each.dispose():
            await disposal


def story(orm):
    """Of these, only "committed", "nested" and "pending" are to be kept."""
    orm.add(Order(name="committed"))
    orm.commit()
    orm.add(Order(name="rolled back"))
    orm.flush()
    orm.rollback()
    with orm.begin():
        with orm.begin_nested():
            orm.add(Order(name="nested"))
        with pytest.raises(IntegrityError), orm.begin_nested():
            orm.add_all([Order(name="beside a duplicate"), Order(name="committed")])
    assert len(orm.scalars(select(Order).with_for_update()).all()) == 2
    orm.add(order := Order(name="pending"))
    return order


def in_a_session(write, then=lambda value: None, is_async=False, factory=None):
    """A transaction's function."""

    def plain(conn):
        with session(conn, factory) as orm:
            value = write(orm)
        return then(value)

    async def awaited(conn):
        async with session(conn, factory) as orm:
            value = await orm.run_sync(write)
        return then(value)

    return awaited if is_async else plain


both = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


@both
async def test_a_session_commits_only_with_the_step(run, orders, is_async):
    assert await run(in_a_session(story, lambda order: [order.id > 0, orders()], is_async)) == [True, []]
    assert orders() == ["committed", "nested", "pending"]


@both
async def test_an_exception_undoes_even_what_the_session_committed(run, orders, is_async):
    with pytest.raises(TaskFailed, match="ZeroDivisionError"):
        await run(in_a_session(story, lambda _: 1 / 0, is_async))
    with pytest.raises(TaskFailed, match="ZeroDivisionError"):
        await run(in_a_session(lambda orm: (story(orm), 1 / 0), is_async=is_async))
    assert orders() == []


@both
async def test_transactions_that_run_at_once_keep_their_writes_apart(dsn, orders, is_async):
    app = App()

    @app.workflow
    async def book(ctx, number):
        write = in_a_session(lambda orm: orm.add(Order(name=str(number))), lambda _: 1 / (number % 2), is_async)
        with suppress(ZeroDivisionError):
            await ctx.transaction("book", write)

    with Client(dsn) as client:
        tasks = [client.start("book", number) for number in range(8)]
    async with running(app, dsn) as run:
        await asyncio.gather(*map(run.result, tasks))
    assert sorted(orders()) == list("1357")


async def test_a_block_that_raises_undoes_only_its_own_writes(run, orders):
    def book(conn):
        conn.execute("insert into orders (name) values ('before')")
        with pytest.raises(IntegrityError), session(conn) as orm:
            orm.add_all([Order(name="lost"), Order(name="before")])
        with session(conn):
            conn.execute("insert into orders (name) values ('plain')")

    await run(book)
    assert orders() == ["before", "plain"]


async def test_core_connections_commit_only_with_the_step(run, orders):
    def plain(conn):
        with connection(conn) as core:
            core.execute(adding("a"))
            core.commit()
            core.execute(adding("lost"))
            core.rollback()
            core.execute(insert(Order), [{"name": "b"}, {"name": "c"}])
        return orders()

    async def awaited(conn):
        async with connection(conn) as core:
            await core.execute(adding("d"))
            await core.commit()
            await core.execute(adding("e"))
            return [len([row async for row in await core.stream(select(Order))]), orders()]

    assert await run(plain) == []
    assert await run(awaited) == [5, list("abc")]
    assert orders() == list("abcde")


@both
async def test_a_serialization_failure_repeats_the_function(run, orders, db, engine, is_async):
    theirs = engine("psycopg_async" if is_async else "psycopg", isolation_level="REPEATABLE READ")
    db.execute("insert into orders (name) values ('a')")
    attempts = itertools.count(1)

    def write(orm):
        order = orm.scalars(select(Order)).one()
        orm.execute(adding("once"))
        if next(attempts) == 1:
            db.execute("update orders set name = 'b'")
        order.name += "!"

    await run(
        in_a_session(write, is_async=is_async, factory=(async_sessionmaker if is_async else sessionmaker)(theirs))
    )
    assert orders() == ["b!", "once"]


@both
async def test_a_lost_connection_repeats_the_function(run, orders, db, is_async):
    attempts = itertools.count(1)

    def write(orm):
        orm.execute(adding("first"))
        if next(attempts) == 1:
            db.execute("select pg_terminate_backend(%s, 5000)", [orm.scalar(text("select pg_backend_pid()"))])
        orm.execute(adding("second"))

    await run(in_a_session(write, is_async=is_async))
    assert orders() == ["first", "second"]


@both
async def test_a_cancel_in_mid_statement_rolls_back(run, orders, db, is_async):
    def write(orm):
        orm.execute(adding("a"))
        orm.commit()
        orm.execute(text("select pg_sleep(600)"))

    slow = asyncio.create_task(run(in_a_session(write, is_async=is_async)))
    sleeping = "select from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
    await until_async(lambda: db.execute(sleeping).rowcount)
    await run.client.cancel("t1")
    with pytest.raises(TaskFailed, match="cancelled"):
        await slow
    await run(in_a_session(lambda orm: orm.add(Order(name="a")), is_async=is_async))
    assert orders() == ["a"]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
async def test_a_factorys_engine_sets_the_session_up_and_the_connection_is_left_as_it_was(run, db, engine, driver):
    db.execute("create schema shop; alter table orders set schema shop")
    theirs = engine(
        driver,
        options="-c search_path=shop -c timezone=Asia/Kathmandu",
        json_serializer=lambda value: json.dumps(value, default=float),
        json_deserializer=lambda text: json.loads(text, parse_float=Decimal),
    )
    scoped = scoped_session(sessionmaker(theirs))
    given = {"data": {"price": Decimal("1.1")}, "key": uuid.uuid4(), "at": datetime(2030, 1, 1, tzinfo=UTC)}
    states = []

    def book(conn):
        states.append(state_of(conn))
        with session(conn, scoped) as orm:
            scoped.add(Order(name="a", **given))
            found = orm.execute(select(Order.data, Order.key, Order.at)).one()._asdict()
            assert (found, str(found["at"].tzinfo)) == (given, "Asia/Kathmandu")
            assert conn.execute("select data from orders").fetchone() == ({"price": 1.1},)
            beneath = orm.connection().connection.driver_connection
        states.append(state_of(conn))
        assert scoped().bind is theirs
        with pytest.raises(Exception, match="closed"):
            beneath.execute("select 1")

    await run(book)
    await run(lambda conn: states.append(state_of(conn)))
    assert states == [states[0]] * 3


def swallow(orm):
    with pytest.raises(IntegrityError):
        orm.execute(adding("lost"))


def swallow_in_flush(orm):
    orm.add(Order(name="lost"))
    with pytest.raises(IntegrityError):
        orm.flush()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (swallow, "current transaction is aborted"),
        (swallow_in_flush, "PendingRollbackError"),
        (lambda orm: orm.get_bind().engine.connect(), "opens no other"),
        (lambda orm: orm.invalidate(), "closed before the end"),
        (
            lambda orm: (orm.commit(), orm.connection(execution_options={"isolation_level": "SERIALIZABLE"})),
            "first act",
        ),
    ],
)
async def test_what_cannot_be_honoured_fails_the_step(run, orders, misuse, message):
    with pytest.raises(TaskFailed, match=message):
        await run(in_a_session(lambda orm: (orm.execute(adding("lost")), misuse(orm))))
    assert orders() == []


async def test_a_factory_that_does_not_fit_is_refused(run, engine, empty_dsn):
    for factory, message in [
        (sessionmaker(engine(dsn=empty_dsn)), "is not the tasks' database"),
        (sessionmaker(create_engine("sqlite://")), "is not the tasks' database"),
        (async_sessionmaker(), "must be Session, not AsyncSession"),
        (engine(), "must be callable"),
    ]:
        with pytest.raises(TaskFailed, match=message):
            await run(in_a_session(story, factory=factory))


@pytest.mark.parametrize("level", ["READ COMMITTED", "AUTOCOMMIT"])
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "psycopg_async"])
async def test_the_users_own_engine_may_read_but_not_write(run, orders, engine, driver, level):
    theirs = engine(driver, isolation_level=level)

    def using(act):
        def plain(conn):
            with theirs.begin() as own:
                return act(own)

        async def awaited(conn):
            async with theirs.begin() as own:
                return await own.run_sync(act)

        return awaited if driver == "psycopg_async" else plain

    def by_orm(own):
        with Session(own) as orm:
            orm.add_all([Order(name="a"), Order(name="b")])
            orm.commit()

    for write in (by_orm, lambda own: own.execute(insert(Order), [{"name": "a"}, {"name": "b"}])):
        with pytest.raises(TaskFailed, match=ESCAPE):
            await run(using(write))
    assert await run(using(lambda own: own.scalar(text("select count(*) from orders")))) == 0


async def test_a_session_that_read_in_a_transaction_can_write_afterwards(run, orders, engine):
    with Session(engine()) as own:

        def read(conn):
            with own.begin_nested():
                return own.scalars(select(Order.name)).all()

        assert await run(read) == []
        own.execute(adding("afterwards"))
        own.commit()
    assert orders() == ["afterwards"]


async def test_an_engine_for_another_database_may_write(run, engine, empty_dsn):
    def book(conn):
        for other in (engine(dsn=empty_dsn), create_engine("sqlite://")):
            with other.begin() as own:
                own.execute(text("create table notes (note text)"))

    await run(book)


def test_a_transaction_imports_no_orm_and_its_function_may_be_the_first_to(dsn):
    program = """
import asyncio, sys
from noeta_pg import App, AsyncClient, Worker

def imported(conn):
    return sorted({"django", "sqlalchemy"} & set(sys.modules))

def late(conn):
    from noeta_pg.sqlalchemy import connection
    with connection(conn) as core:
        return core.exec_driver_sql("select 1").scalar()

app = App()

@app.workflow
async def both(ctx):
    return [await ctx.transaction("imported", imported), await ctx.transaction("late", late)]

async def main():
    async with Worker(app, sys.argv[1]), AsyncClient(sys.argv[1]) as client:
        print(await client.result(await client.start(both)))

asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", program, dsn], text=True) == "[[], 1]\n"
