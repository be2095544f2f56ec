"""Two connections, `a` and `b`, and the means to make them meet at a lock in a chosen order."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from noeta_pg import schema
from tests.races.kernel import Kernel, outcome
from tests.support import connect, until_blocked
from tests.support.databases import database

# A sequence, because every transaction sees it move at once, whatever its snapshot.
CLOCK = """
create sequence public.minutes_ahead minvalue 0;
create or replace function noeta._now() returns timestamptz language sql volatile as $$
  select clock_timestamp() + last_value * interval '1 minute' from public.minutes_ahead
$$
"""


@pytest.fixture(scope="session")
def _shared(postgres):
    with database(postgres) as dsn, connect(dsn) as conn:
        schema.install(conn)
        conn.execute(CLOCK)
        yield dsn, conn


@pytest.fixture
def dsn(_shared):
    """One database for all races, emptied for each: making a new one takes longer than the race."""
    dsn, conn = _shared
    for row in conn.execute(
        "select tablename from pg_tables where schemaname = 'noeta' and tablename <> '_secret'"
    ).fetchall():
        conn.execute(f"delete from noeta.{row['tablename']}")
    conn.execute("select setval('minutes_ahead', 0)")
    return dsn


@pytest.fixture
def a(dsn):
    kernel = Kernel(dsn)
    with closing(kernel.conn):
        yield kernel


@pytest.fixture
def b(dsn):
    kernel = Kernel(dsn)
    with closing(kernel.conn):
        yield kernel


@pytest.fixture
def impatient(b):
    """`b`, failing if it ever waits for a lock."""
    b.conn.execute("set lock_timeout = '1ms'")
    return b


@pytest.fixture
def skip_ahead(db):
    """Move the kernel's clock on by some minutes, for every connection."""
    return lambda minutes: db.execute("select setval('minutes_ahead', last_value + %s) from minutes_ahead", [minutes])


@pytest.fixture
def race(a, b):
    """Run `first(a)` in an open transaction, and `second(b)` until it blocks on that. End the first, and return both
    outcomes. `meanwhile` runs while the second is blocked."""

    def run(first, second, *, rollback=False, meanwhile=lambda: None):
        with ThreadPoolExecutor(1) as thread, a.conn.transaction(force_rollback=rollback):
            won = first(a)
            lost = thread.submit(outcome, second, b)
            assert until_blocked(a.conn, b.pid) == [a.pid]
            meanwhile()
        return won, lost.result()

    return run


@pytest.fixture
def pile_up(dsn, a, b):
    """Hold one task's row until `first(a)` and then `second(b)` are both blocked, each with whatever locks it has got
    so far. Then let go, and return both outcomes. Calls that lock in different orders deadlock here."""

    def run(task_id, first, second):
        gate = Kernel(dsn)
        with closing(gate.conn), ThreadPoolExecutor(2) as threads, gate.conn.transaction(force_rollback=True):
            gate.signal(task_id)
            calls = []
            for action, kernel in [(first, a), (second, b)]:
                calls.append(threads.submit(outcome, action, kernel))
                until_blocked(gate.conn, kernel.pid)
        return [call.result() for call in calls]

    return run
