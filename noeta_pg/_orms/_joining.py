"""Let an ORM into the transaction, without changing the pool's connection."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from noeta_pg._orms._running import AnyConnection, Running, outside, run

#: Runs a statement in the transaction, and returns its rows.
Execute = Callable[..., list[Any]]

# The settings of the ORM's own connection that decide what its statements mean.
_CARRIED = ["search_path", "TimeZone", "role"]
_LEVELS = ["read uncommitted", "read committed", "repeatable read", "serializable"]
_ASK = """
select replace(current_setting('search_path'), '"$user"', quote_ident(current_user)), current_setting('TimeZone'),
  nullif(current_setting('role'), 'none'), current_setting('transaction_isolation')
"""
_SWAP = """
select name, pg_catalog.current_setting(name), pg_catalog.set_config(name, value, true)
from unnest(%s::text[], %s::text[]) as setting (name, value)
"""

_savepoints = itertools.count(1)


def running_on(conn: object, caller: str) -> Running:
    running = Running.here()
    if running is None:
        raise RuntimeError(f"{caller} works only inside the function of a `ctx.transaction`")
    if running.conn is not conn:
        raise TypeError(f"{caller} takes the connection that `ctx.transaction` passed to its function")
    running.joined = True
    return running


class Habits(NamedTuple):
    """How the ORM's own connection is set up."""

    settings: dict[str, str]
    isolation: str

    @classmethod
    def of(cls, connection: Any, running: Running, execute: Execute, whose: str) -> "Habits":
        """Ask a DB-API connection. It must lead to the tasks' database, or its writes would go to the wrong one."""
        with outside():
            if not running.identified(execute).is_behind(connection):
                raise ValueError(f"{whose} is not the tasks' database, so it cannot join their transaction")
            *values, isolation = run(connection, _ASK)
        return cls({name: value for name, value in zip(_CARRIED, values, strict=True) if value is not None}, isolation)

    @contextmanager
    def adopted(self, execute: Execute) -> Iterator[None]:
        if _LEVELS.index(self.isolation) > _LEVELS.index(execute("show transaction_isolation")[0][0]):
            execute(f"set transaction isolation level {self.isolation}")
        names, before, _ = zip(*execute(_SWAP, [list(self.settings), list(self.settings.values())]), strict=True)
        try:
            yield
        except BaseException:
            with suppress(psycopg.Error):
                execute(_SWAP, [list(names), list(before)])
            raise
        execute(_SWAP, [list(names), list(before)])


def execute_on(conn: psycopg.Connection[Any]) -> Execute:
    def execute(statement: str, arguments: Any = None) -> list[Any]:
        cursor = psycopg.Cursor(conn, row_factory=tuple_row).execute(statement, arguments)
        return cursor.fetchall() if cursor.description else []

    return execute


class Guest:
    """A second psycopg connection on the session of the first, with adapters and cursors of its own.

    What it takes for a transaction is a savepoint. Once closed it refuses every statement, since the session will soon
    be another task's.
    """

    pgconn: Any

    def __init__(self, conn: AnyConnection, adapters: AdaptersMap) -> None:
        self._left = False
        self.savepoint = f"noeta_{next(_savepoints)}"
        handlers = conn.pgconn.notice_handler, conn.pgconn.notify_handler
        super().__init__(conn.pgconn)  # type: ignore[call-arg]
        conn.pgconn.notice_handler, conn.pgconn.notify_handler = handlers
        self._own_adapters = AdaptersMap(adapters)
        self.lock: Any = conn.lock
        self.prepare_threshold: Any = None

    @property
    def adapters(self) -> AdaptersMap:
        return self._own_adapters

    @property
    def closed(self) -> bool:
        return self._left or self.pgconn.transaction_status == TransactionStatus.UNKNOWN

    def leave(self) -> None:
        self._left = True

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        """psycopg sends everything by way of this."""
        if self._left:
            raise psycopg.OperationalError("the connection is closed: it was lent only for its `with` block")
        return super().wait(*args, **kwargs)  # type: ignore[misc]

    def set_autocommit(self, value: bool) -> Any:
        raise psycopg.ProgrammingError(
            "the transaction has begun. To choose its isolation level, "
            "make `conn.set_isolation_level(...)` the function's first act"
        )


class SyncGuest(Guest, psycopg.Connection[Any]):
    def commit(self) -> None:
        self.execute(f"release savepoint {self.savepoint}; savepoint {self.savepoint}")

    def rollback(self) -> None:
        self.execute(f"rollback to savepoint {self.savepoint}")

    def close(self) -> None:
        self.leave()


class AsyncGuest(Guest, psycopg.AsyncConnection[Any]):
    async def commit(self) -> None:
        await self.execute(f"release savepoint {self.savepoint}; savepoint {self.savepoint}")

    async def rollback(self) -> None:
        await self.execute(f"rollback to savepoint {self.savepoint}")

    async def close(self) -> None:
        self.leave()


@contextmanager
def visit(guest: Guest, execute: Execute) -> Iterator[None]:
    """Keep what the guest writes in the block. If the block raises, undo all since the guest last committed."""
    try:
        execute(f"savepoint {guest.savepoint}")
        try:
            yield
            execute(f"release savepoint {guest.savepoint}")
        except BaseException:
            with suppress(psycopg.Error):  # Then the transaction has failed, and cannot commit.
                execute(f"rollback to savepoint {guest.savepoint}; release savepoint {guest.savepoint}")
            raise
    finally:
        guest.leave()
