"""Measure the branch coverage of the PL/pgSQL, with plpgsql_check's profiler. It needs Debian's Postgres.

A branch is an arm of an `if` or `case`, the `else` that an `if` leaves unwritten, a loop's body or an error handler.
Arguments go to pytest, in the place of the tests that call the kernel directly.
"""

import functools
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import make_conninfo

from noeta_pg.embedded._server import Server
from tools import debian, plpgsql_check
from tools.migration import ROOT

AT_LEAST = 95
TESTS = ["tests/sql", "tests/races", "tests/tenants/test_bound_roles.py", "--ignore=tests/races/test_costs.py"]

STATEMENTS = """
select p.proname, s.stmtid, s.parent_stmtid, s.parent_note, s.lineno, s.stmtname, coalesce(s.exec_stmts, 0)
from pg_proc p, public.plpgsql_profiler_function_statements_tb(p.oid::regprocedure) s
where p.pronamespace = 'noeta'::regnamespace and p.prolang = (select oid from pg_language where lanname = 'plpgsql')
  and (%s or p.oid in (select funcoid from public.plpgsql_profiler_functions_all()))
"""


class Statement(NamedTuple):
    function: str
    id: int
    parent: int | None
    place: str  # Within its parent, such as "then body".
    line: int
    kind: str


class Branch(NamedTuple):
    function: str
    line: int
    name: str
    runs: int


class Profile:
    """A pytest plugin. It turns the profiler on in the tests' server, and reads it before each database is dropped."""

    def __init__(self, scratch: Path) -> None:
        self.runs: Counter[Statement] = Counter()
        self._scratch = scratch

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        value = yield
        if fixturedef.argname == "postgres":
            self._turn_on(value)
        elif fixturedef.argname in ("dsn", "pgtap_connection"):
            dsn = value if isinstance(value, str) else value.info.dsn
            request.addfinalizer(functools.partial(self._read, dsn))
        return value

    def _turn_on(self, server: Server) -> None:
        with psycopg.connect(server.dsn, autocommit=True) as conn:
            library = plpgsql_check.copy_library(conn, self._scratch)
            conn.execute(sql.SQL("alter system set shared_preload_libraries = plpgsql, {}").format(str(library)))
        server.restart("fast")
        with psycopg.connect(server.dsn, autocommit=True) as conn:
            conn.execute("alter system set plpgsql_check.profiler = on")
            conn.execute("select pg_reload_conf()")

    def _read(self, dsn: str) -> None:
        with psycopg.connect(make_conninfo(dsn, user="postgres"), autocommit=True) as conn:
            if not conn.execute("select from pg_proc where proname = 'plpgsql_profiler_reset_all'").rowcount:
                plpgsql_check.load_extension(conn, self._scratch)
            # The first reading also lists the functions that nothing has called.
            for *statement, runs in conn.execute(STATEMENTS, [not self.runs]):
                self.runs[Statement(*statement)] += runs
            conn.execute("select public.plpgsql_profiler_reset_all()")

    def branches(self) -> Iterator[Branch]:
        arms: defaultdict[tuple[str, int | None], dict[str, Statement]] = defaultdict(dict)
        for statement in sorted(self.runs, key=lambda statement: statement.line):
            arms[statement.function, statement.parent].setdefault(statement.place, statement)
        for statement, runs in self.runs.items():
            firsts = [first for place, first in arms[statement.function, statement.id].items() if place != "body"]
            for first in firsts:
                yield Branch(first.function, first.line, first.place, self.runs[first])
            if statement.kind == "IF" and not any(first.place.startswith("else") for first in firsts):
                rest = runs - sum(self.runs[first] for first in firsts)
                yield Branch(statement.function, statement.line, "unwritten else", rest)


def where(branch: Branch) -> str:
    """The profiler counts lines from where the function's body begins."""
    for path in ROOT.glob(f"sql/**/{branch.function}.sql"):
        text = path.read_text(encoding="utf-8")
        return f"{path.relative_to(ROOT)}:{len(text[: text.index('$$')].splitlines()) + branch.line - 1}"
    return f"noeta.{branch.function}, line {branch.line}"


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        profile = Profile(Path(scratch))
        failed = pytest.main(["--quiet", *(sys.argv[1:] or TESTS)], plugins=[profile])
    branches = sorted(profile.branches())
    missed = [branch for branch in branches if branch.runs <= 0]
    for branch in missed:
        print(f"{where(branch)}: never took the {branch.name}")
    covered = len(branches) - len(missed)
    percent = 100 * covered / max(len(branches), 1)
    print(f"PL/pgSQL branch coverage: {percent:.1f}% ({covered} of {len(branches)}); it must be {AT_LEAST}% or more")
    return 1 if failed or percent < AT_LEAST else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except debian.Unavailable as error:
        sys.exit(f"Cannot fetch plpgsql_check: {error}")
