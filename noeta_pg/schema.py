"""Install the schema, upgrade it, and check that it suits this release."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from noeta_pg._dsn import cleaned
from noeta_pg._files import MIGRATIONS
from noeta_pg._migration import DROP_BUILD_LOCK, LOCK, TAKE_BUILD_LOCK, Batches, Index, Migration
from noeta_pg.client._connections import options
from noeta_pg.errors import SchemaError

__all__ = ["check", "check_async", "install", "script"]

_ATTEMPTS = 50  # About two minutes.

# Asked first, because calling a function that is missing or forbidden would abort the caller's transaction.
_MAY_ASK = """
select current_user,
  pg_catalog.has_schema_privilege(n.oid, 'usage') and pg_catalog.has_function_privilege(p.oid, 'execute')
from pg_catalog.pg_proc as p join pg_catalog.pg_namespace as n on n.oid operator(pg_catalog.=) p.pronamespace
where n.nspname operator(pg_catalog.=) 'noeta' and p.proname operator(pg_catalog.=) 'schema_version'
"""
_VERSION = "select version, last_breaking from noeta.schema_version()"

# For work that is done ahead. It blocks nobody, and a limit on its time would only keep it from ever finishing.
_AHEAD = {
    "search_path": "pg_catalog, pg_temp",
    "statement_timeout": "0",
    "lock_timeout": "0",
    "default_transaction_isolation": "read committed",
}
_SET = "select pg_catalog.set_config(%s, %s, false)"
_FOR_PSQL = """\
-- Installs or upgrades schema noeta in steps, beside running workers. If it is interrupted, run it again.
-- It needs psql, a connection with no transaction pooler, and no transaction around it.
\\set ON_ERROR_STOP on
"""


def script() -> str:
    """Return one statement that installs or upgrades the schema, for psql or any migration tool."""
    return _script(_migrations(), for_extension=False)


def install(target: str | psycopg.Connection[Any]) -> list[str]:
    """Install or upgrade the schema, and return the names of the migrations that this call finished.

    `target` is a DSN or a connection. If the connection is in a transaction, the installation joins it. Otherwise an
    upgrade builds its indexes concurrently, commits its batches one by one, and goes on where an earlier call stopped.
    """
    if isinstance(target, str):
        target = cleaned(target)
        with psycopg.connect(target, **options(target)) as conn:
            return install(conn)
    if not isinstance(target, psycopg.Connection):
        raise TypeError(
            f"install needs a DSN or a psycopg 3 Connection, not {type(target).__module__}.{type(target).__name__}. "
            "SQLAlchemy's connection has one as `.connection.driver_connection`, and Django's as `.connection`. "
            "With another driver, or an async one, pass a DSN."
        )

    _require_utf8(target)
    try:
        if target.info.transaction_status != TransactionStatus.IDLE:
            return _apply(target, script())
        with _autocommit(target):
            return _apply_in_parts(target)
    except psycopg.Error as error:
        if target.broken:
            raise
        # The error's context quotes a whole migration, so only its first line is fit to show.
        cause = error.diag.message_primary or error
        raise SchemaError(f"Cannot install schema noeta in {_database(target)}: {cause}") from None


def check(conn: psycopg.Connection[Any]) -> None:
    """Raise SchemaError, saying what to run, unless this release can work with the database's schema."""
    with conn.transaction():
        found = _installed(conn)
    _require_compatible(conn, *found)


async def check_async(conn: psycopg.AsyncConnection[Any]) -> None:
    """`check`, for an asynchronous connection."""
    found = None
    async with conn.transaction(), conn.cursor(row_factory=tuple_row) as cursor:
        if _is_installed(conn, await (await cursor.execute(_MAY_ASK)).fetchone()):
            found = await (await cursor.execute(_VERSION)).fetchone()
    _require_compatible(conn, *(found or (0, 0)))


def _script(migrations: list[Migration], for_extension: bool) -> str:
    return _statement("".join(sql for migration in migrations for _, sql in migration.steps()), for_extension)


def _script_in_steps() -> str:
    """Return what `install` does outside a transaction, for psql."""
    text = _FOR_PSQL + "".join(f"{_SET % (repr(name), repr(value))} \\gset\n" for name, value in _AHEAD.items())
    for slow, statement in _parts(_migrations()):
        if isinstance(slow, Index):
            text += f"{TAKE_BUILD_LOCK}{slow.ahead()}\\gexec\n{DROP_BUILD_LOCK}"
        elif slow:
            text += slow.ahead(_ATTEMPTS)
        text += statement
    return text


def _parts(migrations: list[Migration]) -> Iterator[tuple[Index | Batches | None, str]]:
    """Cut the script before each slow step. Yield that step, and the statement for it and the ordinary ones behind."""
    slow: Index | Batches | None = None
    steps = ""
    for step, sql in (each for migration in migrations for each in migration.steps()):
        if isinstance(step, Index | Batches):
            yield slow, _statement(steps)
            slow, steps = step, ""
        steps += sql
    yield slow, _statement(steps)


def _statement(steps: str, for_extension: bool = False) -> str:
    template = Path(__file__).with_name("install.sql").read_text(encoding="utf-8")
    outside = str(not for_extension).lower()
    return template.format(lock=LOCK, attempts=_ATTEMPTS, latest=_latest(), outside_extension=outside, steps=steps)


def _migrations() -> list[Migration]:
    paths = sorted(MIGRATIONS.glob("[0-9][0-9][0-9][0-9]_*.sql"))
    return [Migration(int(path.stem[:4]), path.stem[5:], path) for path in paths]


def _latest() -> int:
    return max((migration.version for migration in _migrations()), default=0)


def _installed(conn: psycopg.Connection[Any]) -> tuple[int, int]:
    """Return the versions of the latest migration and of the latest breaking one; 0 stands for none."""
    with conn.cursor(row_factory=tuple_row) as cursor:
        installed = _is_installed(conn, cursor.execute(_MAY_ASK).fetchone())
        found = cursor.execute(_VERSION).fetchone() if installed else None
    return found or (0, 0)


def _is_installed(conn: psycopg.BaseConnection[Any], may_ask: tuple[Any, ...] | None) -> bool:
    if may_ask and not may_ask[1]:
        raise SchemaError(
            f'Role "{may_ask[0]}" has no access to schema noeta in {_database(conn)}. '
            "Have the schema's owner call noeta.grant_access for it."
        )
    return may_ask is not None


def _apply_in_parts(conn: psycopg.Connection[Any]) -> list[str]:
    version, last_breaking = _installed(conn)
    _refuse_newer(conn, version, last_breaking)
    if version == 0:  # No table has rows or users yet.
        return _apply(conn, script())
    applied = []
    for slow, statement in _parts([migration for migration in _migrations() if migration.version > version]):
        if slow:
            _work_ahead(conn, slow)
        applied += _apply(conn, statement)
    return applied


def _apply(conn: psycopg.Connection[Any], statement: str) -> list[str]:
    own_transaction = conn.info.transaction_status == TransactionStatus.IDLE
    with conn.transaction():
        if own_transaction:  # A snapshot from before the lock would hide what the last holder installed.
            conn.execute("set transaction isolation level read committed")
        conn.execute(f"select pg_catalog.pg_advisory_xact_lock({LOCK})")
        before, last_breaking = _installed(conn)
        _refuse_newer(conn, before, last_breaking)
        if before < _latest():
            conn.execute(statement, prepare=False)
        after, _ = _installed(conn)
    return [migration.path.stem for migration in _migrations() if before < migration.version <= after]


def _work_ahead(conn: psycopg.Connection[Any], step: Index | Batches) -> None:
    # A pooler makes up the process id that it announces. Through one, no setting or lock may outlast a transaction.
    pooled = _column(conn, "select pg_catalog.pg_backend_pid()") != [conn.info.backend_pid]
    with _settings(conn, {} if pooled else {**_AHEAD, "role": _column(conn, "show role")[0]}):
        if isinstance(step, Batches):
            conn.execute(step.ahead(_ATTEMPTS), prepare=False)
        elif not pooled:
            conn.execute(TAKE_BUILD_LOCK, prepare=False)
            try:
                for statement in _column(conn, step.ahead()):
                    conn.execute(statement, prepare=False)
            finally:
                if not conn.broken:
                    conn.execute(DROP_BUILD_LOCK, prepare=False)


@contextmanager
def _settings(conn: psycopg.Connection[Any], settings: dict[str, str]) -> Iterator[None]:
    theirs = {name: _column(conn, f"show {name}")[0] for name in settings}
    try:
        for setting in settings.items():
            conn.execute(_SET, setting)
        yield
    finally:
        for setting in () if conn.broken else theirs.items():
            conn.execute(_SET, setting)


@contextmanager
def _autocommit(conn: psycopg.Connection[Any]) -> Iterator[None]:
    theirs, conn.autocommit = conn.autocommit, True
    try:
        yield
    finally:
        if not conn.closed:
            conn.autocommit = theirs


def _column(conn: psycopg.Connection[Any], query: str) -> list[Any]:
    with conn.cursor(row_factory=tuple_row) as cursor:
        return [value for (value,) in cursor.execute(query, prepare=False)]


def _require_utf8(conn: psycopg.BaseConnection[Any]) -> None:
    if (encoding := conn.info.parameter_status("server_encoding")) not in ("UTF8", None):
        raise SchemaError(
            f"The encoding of {_database(conn)} is {encoding}, which cannot hold all text. "
            "Use one that was created with `encoding UTF8 template template0`."
        )


def _require_compatible(conn: psycopg.BaseConnection[Any], version: int, last_breaking: int) -> None:
    _require_utf8(conn)
    _refuse_newer(conn, version, last_breaking)
    if version == 0:
        raise SchemaError(f"Schema noeta is not installed in {_database(conn)}. Run `noeta-pg install`.")
    if needed := [
        each.version for each in _migrations() if each.version > version and not each.says("-- comments only")
    ]:
        raise SchemaError(
            f"Schema noeta in {_database(conn)} is at version {version}, and this noeta-pg needs {needed[-1]}. "
            "Run `noeta-pg install` to upgrade it."
        )


def _refuse_newer(conn: psycopg.BaseConnection[Any], version: int, last_breaking: int) -> None:
    if last_breaking > _latest():
        raise SchemaError(
            f"Schema noeta in {_database(conn)} is at version {version}, and has a breaking change since version "
            f"{_latest()}, the latest that this noeta-pg knows. Upgrade the noeta-pg package."
        )


def _database(conn: psycopg.BaseConnection[Any]) -> str:
    return f'database "{conn.info.dbname}"'
