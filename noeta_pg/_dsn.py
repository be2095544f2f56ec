"""Which database to use."""

import contextlib
import os
import re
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
    with contextlib.suppress(psycopg.ProgrammingError, UnicodeError):
        settings = conninfo_to_dict(dsn)
        if not _is_misread(dsn, settings):
            return settings
    raise InvalidArgument(
        'The DSN is not valid. Write it as postgresql://user@host/database, or as "host=… dbname=…". '
        "In a URL's user, password or database, write @ as %40, / as %2F and % as %25."
    )


def _is_misread(dsn: str, settings: dict[str, Any]) -> bool:
    """Whether libpq may have taken part of a password for a host, port, user or database, which errors show."""
    address = re.match(r"postgres(?:ql)?://([^?]*)", dsn)
    shown = [str(value) for name, value in settings.items() if name not in ("password", "sslpassword")]
    return bool(
        (address and re.search("[@/].*@", address[1], re.DOTALL))
        or not re.fullmatch(r"[\d,\s]*", str(settings.get("port", "")))
        or re.search("(^|,)[^/@,][^,]*@", str(settings.get("host", "")))
        or any(_without_passwords(value) != value for value in shown)
    )


def _without_passwords(text: str) -> str:
    """Hide what looks like a password, in a message that may quote a DSN."""
    text = re.sub(r"(://[^:/\s]*:).*@", r"\1…@", text)
    return re.sub(r"(?i)(password\s*=).*", r"\1…", text)
