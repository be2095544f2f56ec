"""The transaction whose function is running, as an ORM sees it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import psycopg
from psycopg import errors

log = logging.getLogger("noeta_pg.worker")

AnyConnection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]

# A host's name says little, with sockets, aliases and poolers about. A restored copy has its source's system
# identifier. But no two servers start in the same microsecond.
_STARTED = "extract(epoch from pg_catalog.pg_postmaster_start_time())::text"
_IDENTIFY = f"select pg_catalog.current_database()::text, {_STARTED}, pg_catalog.pg_backend_pid()"

# A setting is rolled back with a savepoint, so it tells whose callbacks still have writes to follow.
_KEPT = "pg_catalog.current_setting('noeta.callbacks', true)"
_KEEP = f"select pg_catalog.set_config('noeta.callbacks', concat({_KEPT}, ' ', %s::text), true)"


class Database(NamedTuple):
    name: str
    server_started: str

    def is_behind(self, connection: Any) -> bool:
        """Whether a DB-API connection, of any driver, leads here."""
        # One at a time, since a server that only resembles Postgres may not know the second.
        questions = ["select current_database()::text", f"select {_STARTED}"]
        return all(run(connection, question)[0] == answer for question, answer in zip(questions, self, strict=True))


def run(connection: Any, statement: str) -> Any:
    """Run a statement on a DB-API connection, and return its first row, if it has rows."""
    with closing(connection.cursor()) as cursor:
        cursor.execute(statement)
        return cursor.fetchone() if cursor.description else None


_known = WeakKeyDictionary[AnyConnection, Database]()


def identify(conn: psycopg.Connection[Any]) -> Database:
    """Call it before the transaction begins, where a query would keep the function from choosing its isolation."""
    return _known.get(conn) or _note(conn, *conn.execute(_IDENTIFY).fetchall()[0])


async def identify_async(conn: psycopg.AsyncConnection[Any]) -> Database:
    return _known.get(conn) or _note(conn, *(await (await conn.execute(_IDENTIFY)).fetchall())[0])


def _note(conn: AnyConnection, name: str, server_started: str, pid: int) -> Database:
    database = Database(name, server_started)
    if pid == conn.info.backend_pid:  # A connection to a pooler can outlive the server.
        _known[conn] = database
    return database


class Running:
    """One call of a transaction's function. `database` is None if the program had imported no ORM."""

    def __init__(self, conn: AnyConnection, database: Database | None) -> None:
        self.conn = conn
        self._database = database
        #: Whether an ORM has joined it.
        self.joined = False
        self._over = False
        self._compared: dict[int, tuple[Any, bool]] = {}
        self._callbacks: list[list[Callable[[], object]]] = []

    @staticmethod
    def here() -> "Running | None":
        """A task that the function started may outlive it, and is then outside the transaction."""
        running = _current.get()
        return running if running and not running._over else None

    @contextmanager
    def function(self) -> Iterator[None]:
        """Wrap the call."""
        token = _current.set(self)
        try:
            yield
        except Exception as error:
            if cause := self._cause_to_act_on(error):
                raise cause from None
            raise
        finally:
            self._over = True
            self._compared.clear()
            _current.reset(token)

    def identified(self, execute: Callable[[str], list[Any]]) -> Database:
        """The function itself may have been the first to import an ORM."""
        self._database = self._database or _note(self.conn, *execute(_IDENTIFY)[0])
        return self._database

    def shares_database_with(self, connection: Any) -> bool:
        if id(connection) not in self._compared:  # Not every driver's connection can be hashed.
            is_same = self._database is not None and self._database.is_behind(connection)
            self._compared[id(connection)] = connection, is_same
        return self._compared[id(connection)][1]

    def after_commit(self, callbacks: list[Callable[[], object]]) -> None:
        if callbacks:
            self.conn.execute(_KEEP, [len(self._callbacks)])
            self._callbacks.append(callbacks)

    def callbacks_due(self) -> list[Callable[[], object]]:
        """Those that no rollback to a savepoint has overtaken. Ask before the transaction's settings are reset."""
        kept = (run(self.conn, f"select {_KEPT}")[0] or "") if self._callbacks else ""
        return [_logging_failure(callback) for number in kept.split() for callback in self._callbacks[int(number)]]

    def _cause_to_act_on(self, error: Exception) -> psycopg.Error | None:
        """An ORM wraps psycopg's errors in its own, and the worker must see those that call for another attempt."""
        cause = error.__cause__
        is_orms = type(error).__module__.startswith(("django.db.", "sqlalchemy."))
        if not (self.joined and is_orms and isinstance(cause, psycopg.Error)):
            return None
        is_conflict = isinstance(cause, errors.SerializationFailure | errors.DeadlockDetected)
        return cause if is_conflict or self.conn.broken else None


_current: ContextVar[Running | None] = ContextVar("noeta_pg.transaction", default=None)


@contextmanager
def outside() -> Iterator[None]:
    """For a query of our own on one of the user's connections."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


def _logging_failure(callback: Callable[[], object]) -> Callable[[], None]:
    def call() -> None:
        try:
            callback()
        except BaseException:  # The step is recorded, so nothing can fail it now.
            log.exception("an on_commit callback failed, after its transaction had committed")

    return call
