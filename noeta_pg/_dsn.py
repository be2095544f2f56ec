"""Which database to use."""

import contextlib
import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Conninfo

from noeta_pg._names import trimmed
from noeta_pg.errors import InvalidArgument

# Only these say where to connect. PGDATA, PGTZ or a PGPASSWORD kept for another project choose no database.
_LIBPQ_TARGETS = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")

# What comes along from a .env file, or from a provider's "connect" button.
_LEAD_IN = re.compile(r"(export\s+)?[A-Z][A-Z0-9_]*(URL|URI|DSN)\s*=\s*|psql\s+(?=\S)")
_QUOTED = re.compile(r"""'(.+)'|"(.+)"|\u201c(.+)\u201d|\u2018(.+)\u2019""", re.DOTALL)
_SCHEME = re.compile(r"\A(jdbc:)?(postgres(ql)?|postgis)(\+\w+)?://", re.IGNORECASE)
# These tune the pools of Prisma, Supabase and asyncpg, or ask for what is the default, so they can go.
_NEEDLESS = re.compile(
    r"schema=public|(pgbouncer|connection_limit|pool_timeout|supa|(prepared_)?statement_cache_size)=[\w.-]*"
)


def resolve(dsn: str | None = None) -> str | None:
    """Return the DSN to connect with: the argument, else NOETA_DSN, else libpq's PG* variables, else None.

    For the PG* variables it is the empty string, which leaves reading them to libpq: test the result with `is None`.
    """
    for given in (dsn, os.environ.get("NOETA_DSN")):
        if given and given.strip():
            return cleaned(given)
    return "" if any(os.environ.get(name) for name in _LIBPQ_TARGETS) else None


def cleaned(dsn: str) -> str:
    """Return a DSN as libpq wants it, without the quotes, driver or pool settings that it was pasted with."""
    dsn = trimmed(dsn)
    if lead_in := _LEAD_IN.match(dsn):
        dsn = dsn[lead_in.end() :] or dsn
    if quoted := _QUOTED.fullmatch(dsn):
        dsn = trimmed(quoted[quoted.lastindex or 0]) or dsn
    if not _SCHEME.match(dsn):
        return dsn
    if not dsn.startswith("postgres://"):
        dsn = _SCHEME.sub("postgresql://", dsn)
    # As libpq reads it, a password may have a question mark.
    url = re.fullmatch(r"(\w+://(?:[^@/]*@)?[^?]*)\?(.*)", dsn, re.DOTALL)
    if not url:
        return dsn
    kept = "&".join(setting for setting in url[2].split("&") if not _NEEDLESS.fullmatch(setting))
    return f"{url[1]}?{kept}" if kept else url[1]


def parse(dsn: str) -> dict[str, Any]:
    """Return a DSN's settings. libpq's own complaint is not passed on, since it quotes the DSN, password and all."""
    with contextlib.suppress(psycopg.ProgrammingError, UnicodeError):
        settings = conninfo_to_dict(dsn)
        if not _is_misread(dsn, settings):
            return settings
    raise InvalidArgument(f"The DSN is not valid. {_fault_in(dsn)}")


def _fault_in(dsn: str) -> str:
    """Say what is wrong, quoting nothing that could be part of a password."""
    forms = 'Write it as postgresql://user@host/database, or as "host=… dbname=…".'
    scheme = re.match(r"([\w+]+)://", dsn)
    if scheme and scheme[1] not in ("postgres", "postgresql"):
        return f"It begins with {scheme[0]}, which is not the address of a Postgres server. {forms}"
    if dsn.startswith(("'", '"', "\u201c", "\u2018")):
        return "It begins with a quotation mark, and is empty or does not end with the same mark."
    if re.match(r"\$[{(\w]|%\w+%", dsn):
        return "It is the name of a variable, which nothing has replaced with its value."
    if re.match(r"[\w ]+=[^;\s]*;", dsn):
        return f"Its settings are separated by semicolons, as for .NET or ODBC. {forms}"

    known = {option.keyword.decode() for option in Conninfo.get_defaults()} | {"ssl"}
    for setting in re.finditer(r"[?&](\w+)=(?!.*@)" if scheme else r"(?:^|\s)(\w+)\s*=", dsn):
        name = setting[1]
        if name in ("schema", "currentSchema", "search_path"):
            return (
                f'libpq has no parameter "{name}". noeta-pg always uses schema noeta. To set the search path of '
                "your own transactions, write options=-csearch_path%3DNAME in a URL."
            )
        if name not in known and "password" in dsn[: setting.start()].lower():
            return "After its password comes a parameter that libpq does not have, or else the password needs quoting."
        if name not in known:
            return f'libpq has no parameter "{name}". Remove it, or use libpq\'s name for that setting.'
        if name == "ssl" and not dsn.startswith("true", setting.end()):
            return 'libpq calls the parameter "ssl" sslmode, as in sslmode=require.'
    return f"{forms} In a URL's user, password or database, write @ as %40, / as %2F and % as %25."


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
