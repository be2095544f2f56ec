from urllib.parse import urlencode

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict

from noeta_pg import App, AsyncClient, Client, InvalidArgument, Worker, schema
from noeta_pg._dsn import resolve
from noeta_pg.cli import main
from tests.support import until_async


def test_the_argument_wins_over_noeta_dsn_which_wins_over_libpq(monkeypatch):
    monkeypatch.setenv("PGDATABASE", "libpq")
    monkeypatch.setenv("NOETA_DSN", "dbname=variable")
    assert resolve("dbname=argument") == "dbname=argument"
    assert resolve() == "dbname=variable"


def test_libpq_variables_alone_reach_their_database(monkeypatch, empty_dsn):
    parts = conninfo_to_dict(empty_dsn)
    for variable, part in {"PGHOST": "host", "PGUSER": "user", "PGDATABASE": "dbname"}.items():
        monkeypatch.setenv(variable, parts[part])
    assert resolve() == ""
    with psycopg.connect(resolve()) as conn:
        assert conn.info.dbname == parts["dbname"]


@pytest.mark.parametrize(("name", "value"), [("NOETA_DSN", " "), ("PGHOST", ""), ("PGDATA", "/x"), ("PGTZ", "UTC")])
def test_variables_that_name_no_database_choose_none(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert resolve() is None
    assert resolve("") is None


def test_space_around_a_pasted_dsn_is_dropped():
    assert resolve(" postgresql:///shop\r\n") == "postgresql:///shop"


URL = "postgresql://me:p?ss@db.invalid/shop"


@pytest.mark.parametrize(
    "pasted",
    [
        URL.replace("postgresql", "postgresql+psycopg"),
        URL.replace("postgresql", "postgres+asyncpg") + "?prepared_statement_cache_size=0",
        f"jdbc:{URL}",
        f'"{URL}"\r',
        f"\ufeff\u201c{URL}\u201d",
        f"psql '{URL}'",
        f'export DATABASE_URL="{URL}?schema=public"',
        f"{URL}?pgbouncer=true&connection_limit=1",
    ],
)
def test_a_pasted_dsn_means_what_the_clean_one_does(pasted):
    assert resolve(pasted) == URL


@pytest.mark.parametrize(
    "dsn", ["postgres://me:a?schema=public&b@host/db?sslmode=require", "dbname='shop'", "password=x+psycopg://y"]
)
def test_a_valid_dsn_is_left_as_it_is(dsn):
    assert resolve(dsn) == dsn


@pytest.mark.parametrize(
    ("dsn", "cause"),
    [
        (f"{URL}?schema=sales", 'no parameter "schema".*search_path'),
        (f"{URL}?sslmode=require&sslaccept=strict", 'no parameter "sslaccept"'),
        (f"{URL}?ssl=require", "sslmode=require"),
        ("host=db.invalid database=shop", 'no parameter "database"'),
        ("mysql://db.invalid/shop", "begins with mysql://"),
        (f'"{URL}', "quotation mark"),
        ('""', "empty"),
        ("${DATABASE_URL}", "name of a variable"),
        ("Host=db.invalid;Database=shop", "semicolons"),
    ],
)
def test_a_dsn_that_cannot_work_names_its_cause(dsn, cause):
    with pytest.raises(InvalidArgument, match=cause):
        Client(dsn)


async def test_every_way_in_takes_a_pasted_dsn(empty_dsn):
    pasted = f'"postgresql+psycopg://?{urlencode(conninfo_to_dict(empty_dsn))}&schema=public"'
    app = App()

    @app.workflow
    async def hello(ctx):
        return "hello"

    schema.install(pasted)
    async with Worker(app, pasted, listen_dsn=pasted) as worker, AsyncClient(pasted, listen_dsn=pasted) as client:
        assert await client.result(await client.start(hello), 20) == "hello"
        await until_async(lambda: worker.health()["listening"])
    assert CliRunner().invoke(main, ["doctor", "--dsn", pasted, "--listen-dsn", pasted]).exit_code == 0
