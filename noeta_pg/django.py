"""Django's ORM inside `ctx.transaction`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections, transaction  # type: ignore[import-untyped]
from psycopg.pq import TransactionStatus

from noeta_pg._orms._joining import Guest, Habits, SyncGuest, execute_on, running_on, visit

__all__ = ["atomic"]


@contextmanager
def atomic(conn: psycopg.Connection[Any], using: str | None = None) -> Iterator[None]:
    """Like Django's `transaction.atomic`, but the block's queries run on `conn`, and commit with the step's record.

    `conn` is what `ctx.transaction` passed to its function. `using` is the alias of the tasks' database, if it is not
    the default. `on_commit` callbacks run after the real commit.
    """
    running = running_on(conn, "noeta_pg.django.atomic")
    if not isinstance(conn, psycopg.Connection):
        raise TypeError("Django has no transactions in async code, so give `ctx.transaction` a plain `def` function")
    alias = using or DEFAULT_DB_ALIAS
    database, execute = connections[alias], execute_on(conn)
    if isinstance(database.connection, Guest):
        with transaction.atomic(alias):
            yield
        return
    if database.vendor != "postgresql":
        raise ValueError(f"Django's {alias!r} is not the tasks' database, so it cannot join their transaction")

    with transaction.atomic(alias, savepoint=False), database.wrap_database_errors:  # Its isolation level shows in one.
        habits = Habits.of(database.connection, running, execute, f"Django's {alias!r}")
    guest = SyncGuest(conn, database.connection.adapters)
    guest.cursor_factory = database.connection.cursor_factory
    with habits.adopted(execute), visit(guest, execute), _in_atomic_block(database, guest):
        yield
        if conn.info.transaction_status == TransactionStatus.INERROR:
            # Django would roll back in silence, and the step would be recorded without its writes.
            raise transaction.TransactionManagementError(
                "a database error was caught inside noeta_pg.django.atomic, so none of the block's writes can commit. "
                "Put the statement that may fail in a `transaction.atomic()` of its own"
            ) from database.rollback_exc
        if database.needs_rollback:
            guest.rollback()
        else:
            running.after_commit([callback for _, callback, _ in database.run_on_commit])


@contextmanager
def _in_atomic_block(database: Any, guest: Guest) -> Iterator[None]:
    """Have this thread's connection believe that it is in an outermost `atomic` block, on `guest`."""
    state = {
        "connection": guest,
        "autocommit": False,
        "in_atomic_block": True,
        "commit_on_exit": True,
        "atomic_blocks": [transaction.atomic(database.alias)],
        "savepoint_ids": [],
        "needs_rollback": False,
        "rollback_exc": None,
        "errors_occurred": False,
        "health_check_enabled": False,
        "run_on_commit": [],
    }
    before = {name: getattr(database, name) for name in state}
    # Code that was written for a task queue calls `close_old_connections`.
    vars(database).update(state, close=lambda: None)
    try:
        yield
    finally:
        vars(database).update(before)
        del database.close
