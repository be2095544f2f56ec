"""A database that lasts for one test."""

import functools
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from psycopg.conninfo import make_conninfo

from noeta_pg import schema
from noeta_pg._dsn import cleaned
from noeta_pg.client._connections import options
from noeta_pg.embedded._server import TemporaryServer
from noeta_pg.errors import NoetaError


@contextmanager
def throwaway_database(server: str | None) -> Iterator[str]:
    """Yield the DSN of a new database with the schema. NOETA_DSN is never used: it may well be production."""
    server = cleaned(server or "") or cleaned(os.environ.get("NOETA_TEST_DSN", "")) or _embedded().dsn
    name = f"noeta_test_{secrets.token_hex(8)}"
    _administer(server, f"create database {name} template template0 encoding 'UTF8'")
    try:
        dsn = make_conninfo(server, dbname=name)
        schema.install(dsn)
        yield dsn
    finally:
        _administer(server, f"drop database {name} with (force)")


def _administer(server: str, command: str) -> None:
    try:
        with psycopg.connect(server, **options(server)) as conn:
            conn.execute(command)
    except psycopg.Error as error:
        raise NoetaError(
            f"The test server cannot {command}: {str(error).strip()}\n"
            "NOETA_TEST_DSN must name a running Postgres, and a role that has CREATEDB."
        ) from None


@functools.cache
def _embedded() -> TemporaryServer:
    """One server for the process, which deletes it on exit."""
    server = TemporaryServer()
    server.start()
    return server
