"""Django's ORM inside `ctx.transaction`."""

import itertools
import uuid
from datetime import UTC, datetime

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import IntegrityError, close_old_connections, connection, connections, models, transaction
from django.db.models.signals import post_save
from psycopg import IsolationLevel, errors
from psycopg.conninfo import conninfo_to_dict

from noeta_pg import Client, TaskFailed
from noeta_pg.django import atomic
from tests.support import OWNER, as_superuser, connect
from tests.support.orms import set_up_django, state_of

set_up_django()

ESCAPE = r"RuntimeError: Django's connection .* `with noeta_pg\.django\.atomic\(conn"


class Order(models.Model):
    id = models.AutoField(primary_key=True)
    name = models.TextField()
    data = models.JSONField(null=True)
    key = models.UUIDField(null=True)
    at = models.DateTimeField(null=True)

    class Meta:
        app_label = "shop"
        db_table = "orders"


def create(name, using="default"):
    return Order.objects.using(using).create(name=name)


def settings_for(dsn, **options):
    given = conninfo_to_dict(dsn)
    return {"ENGINE": "django.db.backends.postgresql", "NAME": given["dbname"], "OPTIONS": {**given, **options}}


@pytest.fixture(autouse=True)
async def databases(dsn, monkeypatch):
    """Django's DATABASES, to which `databases(alias, dsn, **options)` adds."""

    def add(alias, dsn, time_zone=None, **options):
        given = {"default": {**settings_for(dsn, **options), "TIME_ZONE": time_zone}}
        connections.settings[alias] = connections.configure_settings(given)["default"]

    def forget():
        for each in connections.all(initialized_only=True):
            each.close()
            del connections[each.alias]

    monkeypatch.setitem(vars(connections), "settings", {})
    add("default", dsn)
    yield add
    await sync_to_async(forget)()


async def test_writes_commit_with_the_step_and_share_its_transaction(run, orders):
    def book(conn):
        conn.execute("insert into orders (name) values ('plain')")
        with atomic(conn):
            create(f"after {Order.objects.select_for_update().get().name}")
            Order.objects.bulk_create([Order(name="many")])
            close_old_connections()
            streamed = [order.name for order in Order.objects.order_by("id").iterator(chunk_size=1)]
        return streamed, orders()

    assert await run(book) == [["plain", "after plain", "many"], []]
    assert orders() == ["plain", "after plain", "many"]


async def test_an_exception_after_the_block_undoes_writes_tasks_and_callbacks(run, orders):
    called = []

    def book(conn):
        with atomic(conn):
            create("lost")
            Client(connection.connection).start("other", task_id="lost")
            transaction.on_commit(lambda: called.append(1))
        raise LookupError

    with pytest.raises(TaskFailed, match="LookupError"):
        await run(book)
    assert (orders(), called) == ([], [])
    assert await run(lambda conn: conn.execute("select count(*) from noeta.tasks").fetchone()[0]) == 2


async def test_blocks_nest_and_only_callbacks_of_writes_that_commit_run_after_the_commit(run, orders):
    called = []

    def write(name):
        create(name)
        transaction.on_commit(lambda: called.append((name, orders())))

    def book(conn):
        with atomic(conn):
            write("kept")
            for inner in (transaction.atomic(), atomic(conn)):
                with pytest.raises(IntegrityError), inner:  # noqa: PT012
                    write("inner")
                    create("kept")
        with pytest.raises(LookupError), atomic(conn):  # noqa: PT012
            write("raised")
            raise LookupError
        with atomic(conn):
            write("set_rollback")
            transaction.set_rollback(True)
        with conn.transaction(force_rollback=True), atomic(conn):
            write("psycopg's savepoint")
        with transaction.atomic(), atomic(conn):
            write("last")

    await run(book)
    assert called == [("kept", ["kept", "last"]), ("last", ["kept", "last"])]


async def test_a_callback_may_write_and_its_failure_is_only_logged(run, orders, caplog):
    def book(conn):
        with atomic(conn):
            transaction.on_commit(lambda: 1 / 0)
            transaction.on_commit(lambda: create("afterwards"))
        return "done"

    assert await run(book) == "done"
    assert orders() == ["afterwards"]
    assert "ZeroDivisionError" in caplog.text


async def test_a_serialization_failure_repeats_the_function_and_its_callback_runs_once(run, orders, db, databases, dsn):
    databases("default", dsn, isolation_level=IsolationLevel.REPEATABLE_READ)
    db.execute("insert into orders (name) values ('a')")
    attempts, called = itertools.count(1), []

    def book(conn):
        with atomic(conn):
            order, attempt = Order.objects.get(), next(attempts)
            create("once")
            transaction.on_commit(lambda: called.append(attempt))
            if attempt == 1:
                db.execute("update orders set name = 'b'")
            order.name += "!"
            order.save()

    await run(book)
    assert (orders(), called) == (["b!", "once"], [2])


async def test_a_lost_connection_repeats_the_function(run, orders, db):
    attempts = itertools.count(1)

    def book(conn):
        with atomic(conn):
            create("first")
            if next(attempts) == 1:
                db.execute("select pg_terminate_backend(%s, 5000)", [conn.info.backend_pid])
            create("second")

    await run(book)
    assert orders() == ["first", "second"]


def swallow():
    create("twice")
    with pytest.raises(IntegrityError):
        create("twice")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (swallow, "a database error was caught inside"),
        (transaction.commit, "forbidden when an 'atomic' block is active"),
        (transaction.atomic(durable=True)(lambda: None), "durable atomic block cannot be nested"),
    ],
)
async def test_what_cannot_be_honoured_fails_the_step(run, orders, misuse, message):
    def book(conn):
        with atomic(conn):
            create("lost")
            misuse()

    with pytest.raises(TaskFailed, match=message):
        await run(book)
    assert orders() == []


@pytest.mark.parametrize("binding", [False, True])
async def test_values_are_adapted_as_django_would_and_the_connection_is_left_as_it_was(run, databases, dsn, binding):
    databases("default", dsn, time_zone="Asia/Kathmandu", server_side_binding=binding)
    given = {"data": {"a": ["1", None]}, "key": uuid.uuid4(), "at": datetime(2030, 1, 1, 20, tzinfo=UTC)}
    states = []

    def book(conn):
        states.append(state_of(conn))
        with atomic(conn):
            Order.objects.create(name="a", **given)
            found = Order.objects.values(*given).get(data__a__0="1", at__day=2)
            assert (found, str(found["at"].tzinfo)) == (given, "Asia/Kathmandu")
            assert conn.execute("select data from orders").fetchone() == (given["data"],)
            cursor = connection.cursor()
        states.append(state_of(conn))
        with pytest.raises(Exception, match="closed"):
            cursor.execute("select 1")

    await run(book)
    await run(lambda conn: states.append(state_of(conn)))
    assert states == [states[0]] * 3


async def test_signals_and_async_calls_made_from_the_block_are_inside_it(run, orders):
    def audit(instance, **_):
        if instance.name == "async":
            create("audit")

    async def write():
        await Order.objects.acreate(name="async")

    def book(conn):
        with atomic(conn):
            async_to_sync(write)()
        return orders()

    post_save.connect(audit, Order)
    try:
        assert await run(book) == []
    finally:
        post_save.disconnect(audit, Order)
    assert orders() == ["async", "audit"]


async def test_an_alias_joins_with_its_own_search_path(run, orders, databases, dsn, db):
    db.execute("create schema shop; create table shop.orders (like orders including all)")
    databases("shop", dsn, options="-c search_path=shop")

    def book(conn):
        with atomic(conn, using="shop"):
            create("in shop", "shop")
            with atomic(conn):
                create("in public")

    await run(book)
    assert orders() == ["in public"]
    assert db.execute("select name from shop.orders").fetchall() == [{"name": "in shop"}]


async def test_the_block_assumes_djangos_role_and_gives_it_up(run, databases, dsn, db):
    role = f"shop_{db.info.dbname}"
    with connect(as_superuser(dsn)) as admin:
        admin.execute(f"create role {role} role {OWNER}")
    databases("default", dsn, assume_role=role)

    def book(conn):
        with atomic(conn):
            inside = connection.cursor().execute("select current_user").fetchone()[0]
        return inside, conn.execute("select current_user").fetchone()[0]

    assert await run(book) == [role, OWNER]


def by_copy():
    with connection.cursor() as cursor, cursor.copy("copy orders (name) from stdin") as copy:
        copy.write_row(["escaped"])


@pytest.mark.parametrize(
    "write",
    [
        lambda: create("escaped"),
        transaction.atomic(lambda: create("escaped")),
        lambda: Order.objects.get_or_create(name="escaped"),
        lambda: create("escaped", "twin"),
        lambda: connection.cursor().execute("select noeta.start('other')"),
        lambda: connection.cursor().callproc("nextval", ["orders_id_seq"]),
        lambda: connection.cursor().executemany("insert into orders (name) values (%s)", [["escaped"]]),
        transaction.atomic(lambda: list(Order.objects.select_for_update())),
        by_copy,
    ],
)
async def test_a_write_outside_the_block_is_refused(run, orders, databases, dsn, write):
    databases("twin", dsn)
    with pytest.raises(TaskFailed, match=ESCAPE):
        await run(lambda conn: write())
    assert orders() == []


async def test_an_async_function_can_read_but_is_told_how_to_write(run, orders):
    await Order.objects.acreate(name="before")  # So the thread for async calls is connected already.

    async def read(conn):
        return await Order.objects.acount()

    async def write(conn):
        await Order.objects.acreate(name="escaped")

    async def join(conn):
        with atomic(conn):
            pass

    assert await run(read) == 1
    with pytest.raises(TaskFailed, match=ESCAPE):
        await run(write)
    with pytest.raises(TaskFailed, match="plain `def` function"):
        await run(join)
    await Order.objects.acreate(name="after")
    assert orders() == ["before", "after"]


async def test_reads_and_writes_to_another_database_need_no_block(run, db, databases, empty_dsn):
    databases("other", empty_dsn)
    db.execute("insert into orders (name) values ('here')")

    def book(conn):
        connections["other"].cursor().execute("create table notes as select 1 as n")
        with transaction.atomic(), transaction.atomic():
            names = [order.name for order in Order.objects.iterator()]
        with pytest.raises(ValueError, match="'other' is not the tasks' database"), atomic(conn, "other"):
            pass
        with pytest.raises(Exception, match="division") as raised:
            connection.cursor().execute("select 1 / 0")
        assert isinstance(raised.value.__cause__, errors.DivisionByZero)
        return names + [order.name for order in Order.objects.iterator()]

    assert await run(book) == ["here", "here"]
    with connect(empty_dsn) as other:
        assert other.execute("table notes").fetchall() == [{"n": 1}]


async def test_the_block_needs_the_transactions_own_connection(run, db):
    with pytest.raises(RuntimeError, match="only inside the function"), atomic(db):
        pass
    with pytest.raises(TaskFailed, match="takes the connection that"):
        await run(lambda conn: atomic(db).__enter__())
