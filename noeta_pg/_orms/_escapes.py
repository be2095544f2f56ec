"""Refuse a write that a transaction's function makes on an ORM's own connection to the tasks' database.

It would outlast a rollback, and be repeated with the function. Only Postgres knows what writes (a `select` may), so
each such statement is run read-only.
"""

import functools
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from noeta_pg._orms._joining import Guest
from noeta_pg._orms._running import Running, run

_READ_ONLY_SQL_TRANSACTION = "25006"
_ESCAPE = "{} is outside this `ctx.transaction`, so what it wrote would not be rolled back with it. {}"
_DJANGO = _ESCAPE.format(
    "Django's connection {!r}", "Write inside `with noeta_pg.django.atomic(conn{}):`, in a function that is not async"
)
_SQLALCHEMY = _ESCAPE.format(
    "This SQLAlchemy engine's connection", "Write with `noeta_pg.sqlalchemy.session(conn)` or `.connection(conn)`"
)

# These write nothing, and would be undone or refused inside a savepoint of ours.
_CONTROL = re.compile(
    r"\s*(abort|begin|commit|end|release|reset|rollback|savepoint|set|show|start)\b[^;]*;?\s*", re.IGNORECASE
)


def watch_for_escapes() -> bool:
    """Return whether the program has imported an ORM."""
    watchers = [watch for module, watch in _WATCHERS.items() if module in sys.modules]
    for watch in watchers:
        watch()
    return bool(watchers)


def _could_escape(connection: Any, statement: object) -> bool:
    running = Running.here()
    if running is None or (isinstance(statement, str) and _CONTROL.fullmatch(statement)):
        return False
    return running.shares_database_with(connection)


@contextmanager
def _read_only(connection: Any, advice: str) -> Iterator[None]:
    """Nothing is left set afterwards: the connection, and even its transaction, may be used again outside."""
    alone = connection.autocommit
    end = "commit" if alone else "release savepoint noeta_read"
    for statement in ["begin read only"] if alone else ["savepoint noeta_read", "set transaction read only"]:
        run(connection, statement)
    try:
        yield
    except BaseException as error:
        with suppress(Exception):  # If the user's transaction has failed, its rollback takes our savepoint too.
            run(connection, end)
        if _READ_ONLY_SQL_TRANSACTION in (getattr(error, "sqlstate", None), getattr(error, "pgcode", None)):
            raise RuntimeError(advice) from error
        raise
    run(connection, end)


class _WatchedCursor:
    """Stands between Django's cursor and psycopg's."""

    def __init__(self, cursor: Any, alias: str) -> None:
        self._cursor = cursor
        self._advice = _DJANGO.format(alias, "" if alias == "default" else f", using={alias!r}")

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cursor, name)
        return functools.partial(self._call, found) if name in ("execute", "executemany", "callproc") else found

    def __iter__(self) -> Iterator[Any]:
        yield from self._cursor

    @contextmanager
    def copy(self, statement: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        with self._watching(statement), self._cursor.copy(statement, *args, **kwargs) as copy:
            yield copy

    def _call(self, method: Callable[..., Any], statement: Any, *args: Any, **kwargs: Any) -> Any:
        with self._watching(statement):
            return method(statement, *args, **kwargs)

    def _watching(self, statement: object) -> AbstractContextManager[None]:
        connection = self._cursor.connection
        return _read_only(connection, self._advice) if _could_escape(connection, statement) else nullcontext()


@functools.cache
def _watch_django() -> None:
    # Django's own hook, `execute_wrapper`, is for one thread's connection. Its async calls run in another thread.
    wrapper = importlib.import_module("django.db.backends.base.base").BaseDatabaseWrapper
    prepare = wrapper._prepare_cursor

    def prepare_watched(self: Any, cursor: Any) -> Any:
        if Running.here() and self.vendor == "postgresql" and not isinstance(self.connection, Guest):
            cursor = _WatchedCursor(cursor, self.alias)
        return prepare(self, cursor)

    wrapper._prepare_cursor = prepare_watched


@functools.cache
def _watch_sqlalchemy() -> None:
    def execute(method: str, cursor: Any, statement: str, *rest: Any) -> bool:
        """Return False to leave the statement to SQLAlchemy."""
        context = rest[-1]
        if not Running.here() or context is None or context.dialect.name != "postgresql":
            return False
        pooled = context.root_connection.connection
        if isinstance(pooled.driver_connection, Guest) or not _could_escape(pooled.dbapi_connection, statement):
            return False
        with _read_only(pooled.dbapi_connection, _SQLALCHEMY):
            getattr(context.dialect, method)(cursor, statement, *rest)
        return True

    sqlalchemy = importlib.import_module("sqlalchemy")
    for method in ("do_execute", "do_executemany", "do_execute_no_params"):
        sqlalchemy.event.listen(sqlalchemy.engine.Engine, method, functools.partial(execute, method))


_WATCHERS = {"django.db": _watch_django, "sqlalchemy": _watch_sqlalchemy}
