"""Run plpgsql_check over every PL/pgSQL function of the schema. A warning fails, like an error.

sqlfluff does not look inside function bodies. This does, against the real tables. It needs Debian's Postgres.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import psycopg
from psycopg.rows import scalar_row

from noeta_pg import schema
from noeta_pg.embedded._server import TemporaryServer
from tools import debian

# A trigger function is checked once for each table that it is on.
FUNCTIONS = """
select distinct p.oid, p.oid::regprocedure::text as name, coalesce(t.tgrelid, 0), t.tgoldtable, t.tgnewtable
from pg_proc as p
join pg_language as l on l.oid = p.prolang
left join pg_trigger as t on t.tgfoid = p.oid
where p.pronamespace = 'noeta'::regnamespace and l.lanname = 'plpgsql'
order by name
"""
CHECK = """
select plpgsql_check_function(
  %s::oid::regprocedure, %s::oid::regclass, oldtable => %s, newtable => %s,
  fatal_errors => false, extra_warnings => true
)
"""


def copy_library(conn: psycopg.Connection, scratch: Path) -> Path:
    """Put the library where the server can read it: it may run as a user who cannot reach the checkout."""
    major = conn.info.server_version // 10000
    library = debian.CACHE / f"usr/lib/postgresql/{major}/lib/plpgsql_check.so"
    if not library.exists():
        debian.unpack(f"postgresql-{major}-plpgsql-check")
    readable = scratch / library.name
    if not readable.exists():  # Writing over a library that is loaded would crash the server.
        shutil.copy(library, readable)
    for path in (scratch, readable):
        path.chmod(0o755)
    return readable


def load_extension(conn: psycopg.Connection, scratch: Path) -> None:
    """Load it from the unpacked package, so that nothing has to be installed in the system's Postgres."""
    major = conn.info.server_version // 10000
    readable = copy_library(conn, scratch)
    script = max(debian.CACHE.glob(f"usr/share/postgresql/{major}/extension/plpgsql_check--*.sql")).read_text()
    statements = "\n".join(line for line in script.splitlines() if not line.startswith("\\"))
    conn.execute(statements.replace("MODULE_PATHNAME", str(readable)).replace("@extschema@", "public"))


def main() -> int:
    with (
        tempfile.TemporaryDirectory() as scratch,
        TemporaryServer() as server,
        psycopg.connect(server.dsn, autocommit=True) as conn,
    ):
        schema.install(conn)
        load_extension(conn, Path(scratch))
        functions = conn.execute(FUNCTIONS).fetchall()
        faulty = 0
        for oid, name, *trigger in functions:
            if findings := conn.cursor(row_factory=scalar_row).execute(CHECK, [oid, *trigger]).fetchall():
                faulty += 1
                print(name, *findings, sep="\n  ")
    print(f"plpgsql_check: {len(functions)} functions checked, {faulty} with findings")
    return 1 if faulty or not functions else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except debian.Unavailable as error:
        sys.exit(f"Cannot fetch plpgsql_check: {error}")
