"""Which database to use."""

import os
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from noeta_pg.errors import InvalidArgument

# Only these say where to connect. PGDATA, PGTZ or a PGPASSWORD kept for another project choose no database.
_LIBPQ_TARGETS = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")


def resolve(dsn: str | None = None) -> str | None:
    """Return the DSN to connect with: the argument, else NOETA_DSN, else libpq's PG* variables, else None.

    For the PG* variables it is the empty string, which leaves reading them to libpq: test the result with `is None`.
    """
    for given in (dsn, os.environ.get("NOETA_DSN")):
        if given and given.strip():
            return given.strip()
    return "" if any(os.environ.get(name) for name in _LIBPQ_TARGETS) else None


def parse(dsn: str) -> dict[str, Any]:
    """Return a DSN's settings. libpq's own complaint is not passed on, since it quotes the DSN, password and all."""
    try:
        return conninfo_to_dict(dsn)
    except psycopg.ProgrammingError:
        raise InvalidArgument(
            'The DSN is not valid. Write it as postgresql://user@host/database, or as "host=… dbname=…".'
        ) from None
