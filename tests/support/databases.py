"""Make databases, and connect to them."""

import itertools
import subprocess
from contextlib import contextmanager

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row

OWNER = "app"  # Owns every test database and its schema, and is no superuser.

_numbers = itertools.count(1)


def connect(dsn, **options):
    return psycopg.connect(dsn, **{"autocommit": True, "row_factory": dict_row, **options})


async def connect_async(dsn, **options):
    return await psycopg.AsyncConnection.connect(dsn, **{"autocommit": True, "row_factory": dict_row, **options})


def as_superuser(dsn):
    return make_conninfo(dsn, user="postgres")


def psql(server, dsn, *arguments, stdin=None):
    """Run the server's own psql, which must succeed, and return what it printed."""
    command = [server.bin / "psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--dbname", dsn, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def database(server, template="template0"):
    """Yield the owner's DSN for a new copy of `template`, and drop it afterwards, whoever is still connected."""
    name = f"test_{next(_numbers)}"
    with connect(server.dsn) as admin:
        admin.execute(f"create database {name} template {template} owner {OWNER}")
    try:
        yield make_conninfo(server.dsn, dbname=name, user=OWNER)
    finally:
        with connect(server.dsn) as admin:
            admin.execute(f"drop database {name} with (force)")
