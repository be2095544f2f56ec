import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from noeta_pg._dsn import resolve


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
