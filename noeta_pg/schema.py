"""Install the schema, upgrade it, and check that it suits this release.

A migration is a file `migrations/NNNN_name.sql`. One that older releases cannot work with has the line `-- breaking`.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from noeta_pg._files import MIGRATIONS
from noeta_pg.client._connections import options
from noeta_pg.errors import SchemaError

__all__ = ["check", "check_async", "install", "script"]

_LOCK = int.from_bytes(b"noeta-pg")
_ATTEMPTS = 50  # About two minutes.

# Asked first, because calling a function that is missing or forbidden would abort the caller's transaction.
_MAY_ASK = """
select current_user,
  pg_catalog.has_schema_privilege(n.oid, 'usage') and pg_catalog.has_function_privilege(p.oid, 'execute')
from pg_catalog.pg_proc as p join pg_catalog.pg_namespace as n on n.oid operator(pg_catalog.=) p.pronamespace
where n.nspname operator(pg_catalog.=) 'noeta' and p.proname operator(pg_catalog.=) 'schema_version'
"""
_VERSION = "select version, last_breaking from noeta.schema_version()"

_APPLY_ONCE = """
  if not exists (select from noeta._migration where version = {version}) then
    execute $noeta_migration$
{sql}
$noeta_migration$;
    insert into noeta._migration (version, name, breaking) values ({version}, '{name}', {breaking});
  end if;
"""


@dataclass(frozen=True)
class _Migration:
    version: int
    name: str
    path: Path

    def guarded_sql(self) -> str:
        sql = self.path.read_text(encoding="utf-8").strip()
        breaking = "true" if "-- breaking" in sql.splitlines() else "false"
        return _APPLY_ONCE.format(version=self.version, name=self.name, breaking=breaking, sql=sql)


def script() -> str:
    """Return the SQL that installs or upgrades the schema, for psql or any migration tool."""
    return _script(_migrations(), for_extension=False)


def install(target: str | psycopg.Connection[Any]) -> list[str]:
    """Install or upgrade the schema, and return the names of the migrations that this call applied.

    `target` is a DSN or a connection. If the connection is in a transaction, the installation joins it.
    """
    if isinstance(target, str):
        with psycopg.connect(target, **options(target)) as conn:
            return install(conn)

    own_transaction = target.info.transaction_status == TransactionStatus.IDLE
    with target.transaction():
        if own_transaction:  # A snapshot from before the lock would hide what the last holder installed.
            target.execute("set transaction isolation level read committed")
        try:
            return _apply_pending(target)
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


def _script(migrations: list[_Migration], for_extension: bool) -> str:
    template = Path(__file__).with_name("install.sql").read_text(encoding="utf-8")
    return template.format(
        lock=_LOCK,
        attempts=_ATTEMPTS,
        latest=_latest(),
        outside_extension=str(not for_extension).lower(),
        migrations="".join(migration.guarded_sql() for migration in migrations),
    )


def _migrations() -> list[_Migration]:
    paths = sorted(MIGRATIONS.glob("[0-9][0-9][0-9][0-9]_*.sql"))
    return [_Migration(int(path.stem[:4]), path.stem[5:], path) for path in paths]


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


def _apply_pending(conn: psycopg.Connection[Any]) -> list[str]:
    conn.execute(f"select pg_catalog.pg_advisory_xact_lock({_LOCK})")
    version, last_breaking = _installed(conn)
    _refuse_newer(conn, version, last_breaking)
    pending = [migration.path.stem for migration in _migrations() if migration.version > version]
    if pending:
        conn.execute(script(), prepare=False)
    return pending


def _require_compatible(conn: psycopg.BaseConnection[Any], version: int, last_breaking: int) -> None:
    _refuse_newer(conn, version, last_breaking)
    if version == 0:
        raise SchemaError(f"Schema noeta is not installed in {_database(conn)}. Run `noeta-pg install`.")
    if version < _latest():
        raise SchemaError(
            f"Schema noeta in {_database(conn)} is at version {version}, and this noeta-pg needs {_latest()}. "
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
