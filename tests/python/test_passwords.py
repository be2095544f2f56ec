"""No password reaches a log or an error."""

import logging
import socket
import traceback
from urllib.parse import quote

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from noeta_pg import App, AsyncClient, Client, InvalidArgument, Worker, schema
from noeta_pg._dsn import parse
from noeta_pg.cli import main
from tests.support import connect, until, until_async

SECRET = "hunter2"
MALFORMED = [
    "postgresql://me:{0}@[nowhere/db",
    "postgresql://me:{0}%zz@nowhere/db",
    "postgresql://me:{0}%ff@nowhere/db",
    "postgresql://me:x@{0}@nowhere/db",
    "postgresql://me:{0}/x@nowhere/db",
    "postgresql://me:12/{0}@nowhere/db",
    "postgresql://me:x?y@{0}@nowhere/db",
    "postgresql://me:{0}/db",
    "postgresql://nowhere?password={0}@x",
    "mysql://me:{0}@nowhere/db",
    "'postgresql://me:{0}@nowhere/db",
    "postgresql://me:a/b?{0}=c@nowhere/db",
    "postgresql://nowhere?password=a&{0}=c",
    "host=nowhere password=a {0}=c",
    "host=nowhere password=x {0}",
    "host=nowhere password='{0}",
    "host=nowhere;password={0}",
    "host=nowhere user= password={0}",
    "host=nowhere dbname=postgresql://me:{0}@nowhere/db",
    "host=nowhere password={0}\udcff",
]

app = App()


@app.workflow
async def hello(ctx):
    return "hello"


@pytest.fixture(autouse=True)
def _all_is_logged_and_nothing_is_looked_up(caplog, monkeypatch):
    def refuse(*_, **__):
        raise socket.gaierror("no names are looked up here")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    for logger in (None, "psycopg", "psycopg.pool", "noeta_pg"):
        caplog.set_level(logging.DEBUG, logger)
    yield
    assert SECRET not in "".join(map(logging.Formatter().format, caplog.get_records("call")))


async def complaints(dsn, expected):
    """What each way into the library, and some commands, say about a DSN that does not work."""
    said = []

    async def attempt(call):
        with pytest.raises(expected) as caught:
            await call()
        said.extend([repr(caught.value), *traceback.format_exception(caught.value)])

    await attempt(lambda: schema.install(dsn))
    await attempt(lambda: Client(dsn).tasks())
    await attempt(lambda: AsyncClient(dsn).tasks())
    await attempt(lambda: Worker(app, dsn).run())
    for command in (["install"], ["tasks"], ["doctor"], ["prune", "--older-than=1d"], ["demo", "--yes"]):
        result = CliRunner().invoke(main, [*command, "--dsn", dsn])
        assert isinstance(result.exception, SystemExit)
        said.append(result.output)
    return "".join(said)


@pytest.mark.parametrize("template", MALFORMED)
async def test_a_malformed_dsn_is_refused_without_being_quoted(template):
    assert SECRET not in await complaints(template.format(SECRET), InvalidArgument)


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://me%40work:p%40ss%2F@one:1,two:2/d%40b?sslmode=require",
        "postgresql:///db?host=/run/me@work&user=me@work&password=a@b/c",
        "host=@abstract user=me@work password='password=://a:b@c' port=''",
        "postgresql://me:p?ss@[::1]/db",
    ],
)
def test_odd_but_valid_dsns_are_accepted(dsn):
    assert parse(dsn) == conninfo_to_dict(dsn)


async def test_an_unreachable_server_is_named_and_the_password_is_not(tmp_path):
    said = await complaints(f"postgresql://me:{SECRET}@{quote(str(tmp_path), safe='')}/db", psycopg.OperationalError)
    assert str(tmp_path) in said
    assert SECRET not in said


@pytest.mark.parametrize(
    "arguments",
    [
        ["install", "postgresql://me:{}@nowhere/db"],
        ["install", "--dsn", "host=nowhere", "password={}"],
        ["postgresql://me:{}@nowhere/db"],
        ["worker", "postgresql://me:{}@nowhere/db", "--dsn", "host=nowhere"],
        ["doctor", "--listen-dsn", "host=nowhere password='{}"],
    ],
)
def test_a_dsn_in_the_wrong_place_on_the_command_line_is_not_echoed(arguments):
    result = CliRunner().invoke(main, [argument.format(SECRET) for argument in arguments])
    assert "Error: " in result.output
    assert SECRET not in result.output


async def test_a_wrong_password_is_reported_but_not_shown_even_by_a_worker_that_it_locks_out(server, caplog):
    dsn = make_conninfo(server.dsn, user="workers", password=SECRET)
    with connect(server.dsn) as admin:
        admin.execute("create role workers login password 'another'; select noeta.grant_access('workers', 'worker')")
        (server.folder / "data" / "pg_hba.conf").write_text("local all all scram-sha-256\n")
        loaded = admin.execute("select pg_conf_load_time(), pg_reload_conf()").fetchone()["pg_conf_load_time"]
        until(lambda: admin.execute("select where pg_conf_load_time() > %s", [loaded]).rowcount)

        said = await complaints(dsn, psycopg.OperationalError)
        assert "password authentication failed" in said
        assert SECRET not in said

        admin.execute(f"alter role workers password '{SECRET}'")
        async with Worker(app, dsn, poll=0.05, grace=0) as worker:
            admin.execute("alter role workers password 'another'")

            def is_locked_out():  # Again each time, since a connection may have been half made.
                admin.execute("select pg_terminate_backend(pid) from pg_stat_activity where usename = 'workers'")
                return worker.counters["database_down"] and "authentication failed" in caplog.text

            await until_async(is_locked_out)
            assert SECRET not in str(worker.health())
    assert SECRET not in server.log.read_text()
