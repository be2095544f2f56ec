"""Fixtures. Every test runs on a real, throwaway Postgres; NOETA_PG_BIN chooses which.

dsn        a database of the test's own, with the schema, as its owner, who is no superuser
empty_dsn  another, without the schema
db         a connection to `dsn`, in autocommit, with rows as dicts
client     a Client of `dsn`
server     a server of the test's own, for stop(mode), start() and restart(mode); `server.dsn` is the superuser's
           and has the schema. It costs a second, so use it only to break it
postgres   the server behind `dsn`, shared by this process's tests: `postgres.bin` has psql and pg_dump. Never stop it

`tests.support` has `until`, `until_async`, `until_blocked`, `connect`, `connect_async`, `as_superuser` and `psql`.

Each tests/sql/*.sql is a pgTAP test. It gets a database of its own, with the schema, pgTAP and
tests/sql/helpers/*.sql, and runs there as the owner, in one transaction. It is plain SQL, with no psql commands, and
each top-level `select` must return text: do set-up in `do` blocks.

With CI=true, a skipped test fails the run.
"""

import os
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from pytest_pgtap.pgtap import Runner
from pytest_pgtap.plugin import PgTapFile
from pytest_postgresql import factories

from noeta_pg import Client, schema
from noeta_pg.embedded._server import TemporaryServer
from tests.support.databases import OWNER, connect, database
from tools import pgtap

SQL_TESTS = Path(__file__).parent / "sql"


def pytest_configure():
    # No test, nor any process that it starts, may find its way to the developer's own database.
    for name in [name for name in os.environ if name.startswith("PG") or name == "NOETA_DSN"]:
        del os.environ[name]


@pytest.fixture(scope="session")
def postgres():
    with TemporaryServer({"full_page_writes": "off", "max_connections": 200}) as server:
        with connect(server.dsn) as admin:
            admin.execute(f"create role {OWNER} login")
        yield server


@pytest.fixture(scope="session")
def _address(postgres):
    """Our server, described as pytest-postgresql expects of a fixture that another depends on."""
    parts = conninfo_to_dict(postgres.dsn)
    return SimpleNamespace(
        **parts, password=None, options="", maintenance_dbname=parts["dbname"], template_dbname="template0"
    )


def _as_owner(host, port, user, dbname, **_):
    """Hand a new template over to the owner, and connect to it as them."""
    superuser = make_conninfo(host=host, port=port, user=user, dbname=dbname)
    with connect(superuser) as admin:
        admin.execute(f"alter database {dbname} owner to {OWNER}")
    return connect(superuser, user=OWNER)


def _load_schema(**template):
    with _as_owner(**template) as conn:
        schema.install(conn)


def _load_pgtap(**template):
    with _as_owner(**template) as conn:
        for path in [pgtap.find(), *sorted(SQL_TESTS.glob("helpers/*.sql"))]:
            conn.execute(path.read_text(encoding="utf-8"))


_with_schema = factories.postgresql_noproc(dbname="noeta", depends_on="_address", load=[_load_schema])
_with_pgtap = factories.postgresql_noproc(dbname="pgtap", depends_on="_with_schema", load=[_load_pgtap])


@pytest.fixture
def dsn(postgres, _with_schema):
    with database(postgres, _with_schema.template_dbname) as dsn:
        yield dsn


@pytest.fixture
def empty_dsn(postgres):
    with database(postgres) as dsn:
        yield dsn


@pytest.fixture
def client(dsn):
    with Client(dsn) as client:
        yield client


@pytest.fixture
def db(dsn):
    conn = connect(dsn)
    yield conn
    conn.close()


@pytest.fixture
def server():
    with TemporaryServer() as server:
        schema.install(server.dsn)
        yield server


@pytest.fixture
def pgtap_connection(request, postgres):
    if not pgtap.find():
        pytest.skip(pgtap.MISSING)
    with database(postgres, request.getfixturevalue("_with_pgtap").template_dbname) as dsn, connect(dsn) as conn:
        yield conn


class _Runner(Runner):
    def run(self, query):
        """Report an SQL error as Postgres tells it, without pages of pytest's own frames."""
        try:
            return super().run(query)
        except psycopg.Error as error:
            raise pytest.fail.Exception(f"{error.sqlstate}: {error}", pytrace=False) from None


@pytest.fixture
def _pgtap_runner(pgtap_connection):
    """Replace pytest-pgtap's runner, which would keep one database for all files."""
    return _Runner(pgtap_connection)


def pytest_ignore_collect(collection_path):
    return collection_path == SQL_TESTS / "helpers" or None


def pytest_collect_file(parent, file_path):
    # pytest-pgtap collects test*.sql by itself.
    if file_path.parent == SQL_TESTS and file_path.suffix == ".sql" and not file_path.name.startswith("test"):
        return PgTapFile.from_parent(parent, path=file_path)
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A failed task is logged, lone surrogates and all, and xdist cannot send those from one process to another."""
    report = yield
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
    return report


def _skips_fail(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    return os.environ.get("CI") == "true" and reporter and reporter.stats.get("skipped")


def pytest_sessionfinish(session):
    if _skips_fail(session.config) and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if any(pgtap.MISSING in str(report.longrepr) for report in terminalreporter.stats.get("skipped", [])):
        terminalreporter.write_sep("!", pgtap.MISSING, red=True, bold=True)
    if _skips_fail(config):
        terminalreporter.write_sep("!", "FAILED: with CI=true, no test may be skipped", red=True, bold=True)
