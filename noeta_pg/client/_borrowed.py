"""Connections that belong to someone else, such as SQLAlchemy or Django."""

from typing import Any

import psycopg
from psycopg.abc import AdaptContext
from psycopg.pq import Format, TransactionStatus
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from noeta_pg.client._plan import Query

# The types of the columns that plans select. They are read in binary, which no DateStyle or other setting changes.
_TYPES = ("bool", "bytea", "int2", "int4", "int8", "jsonb", "text", "timestamptz")
_OIDS = [psycopg.adapters.types[name].oid for name in _TYPES]

_OTHER_DRIVER = (
    "It needs psycopg 3: in SQLAlchemy use a postgresql+psycopg:// URL, and for Django install psycopg. "
    "On another driver, call the SQL functions, as in `select noeta.start(...)`."
)
# By package, so that none of them has to be imported.
_ADVICE = {
    "sqlalchemy": (
        "To join a Session's transaction, pass Client `session.connection().connection.driver_connection`. "
        "For an AsyncSession, pass AsyncClient "
        "`(await (await session.connection()).get_raw_connection()).driver_connection`."
    ),
    "django": "Inside `transaction.atomic()`, pass Client `django.db.connection.connection`.",
    "psycopg2": _OTHER_DRIVER,
    "asyncpg": _OTHER_DRIVER,
    "pg8000": _OTHER_DRIVER,
}


def adapt(cursor: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any]) -> tuple[Query, Query] | None:
    """Make a cursor fit for plans. Return the queries to run before and after them, if its connection needs any."""
    _read_plainly(cursor)
    return _utf8_switch(cursor.connection)


def _read_plainly(cursor: AdaptContext) -> None:
    """Give a cursor psycopg's own loaders. Its connection keeps those that it has.

    Django's leave jsonb as text, and may drop a time's zone. SQLAlchemy's run the engine's `json_deserializer`.
    """
    for oid in _OIDS:
        plain = psycopg.adapters.get_loader(oid, Format.BINARY)
        if plain and cursor.adapters.get_loader(oid, Format.BINARY) is not plain:
            cursor.adapters.register_loader(oid, plain)


def _utf8_switch(conn: psycopg.Connection[Any] | psycopg.AsyncConnection[Any]) -> tuple[Query, Query] | None:
    """For a connection whose client_encoding is not UTF8, return the queries that change it, and change it back."""
    if conn.closed or (theirs := conn.info.parameter_status("client_encoding")) == "UTF8":
        return None
    in_transaction = not conn.autocommit or conn.info.transaction_status != TransactionStatus.IDLE
    change = "select from pg_catalog.set_config('client_encoding', %s, %s)"
    return Query(change, ["UTF8", in_transaction]), Query(change, [theirs, in_transaction])


def is_usable(conn: psycopg.BaseConnection[Any]) -> bool:
    """False once its transaction has failed. The rollback then undoes `_utf8_switch`."""
    return conn.info.transaction_status in (TransactionStatus.IDLE, TransactionStatus.INTRANS)


def wrong_target(takes: str, target: object) -> TypeError:
    """Return an error that says what to pass instead."""
    given = type(target)
    packages = [base.__module__.partition(".")[0] for base in given.__mro__]
    advice = next((_ADVICE[package] for package in packages if package in _ADVICE), "")
    if isinstance(target, psycopg.Connection | ConnectionPool):
        advice = "Pass it to Client."
    elif isinstance(target, psycopg.AsyncConnection | AsyncConnectionPool):
        advice = "Pass it to AsyncClient."
    name = given.__name__ if packages[0] == "builtins" else f"{packages[0]}'s {given.__name__}"
    return TypeError(f"{takes}, not {name}. {advice}".rstrip())
