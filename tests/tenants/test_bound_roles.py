"""Roles that are bound to a tenant, and the barriers that come with them."""

import subprocess
from datetime import UTC, datetime

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from noeta_pg import AccessDenied, Client
from noeta_pg.console import _queries
from noeta_pg.console._task import _records, _state
from noeta_pg.console._waiting import _card, _fate, _open
from tests.support import as_superuser, connect, psql
from tests.support.roles import as_role


def seen(conn):
    return {row["tenant"] for row in conn.execute("select tenant from noeta.tasks")}


def test_no_setting_or_role_widens_a_binding(dsn, db, hidden, bound):
    as_role(dsn, "sees_all", "reader")
    as_role(dsn, "zenith_app", "reader")
    db.execute("select noeta.bind_tenant('zenith_app', 'secret')")
    member, of_both = as_role(dsn, "acme_member"), as_role(dsn, "member_of_both")
    wide = as_role(dsn, "acme_wide", "reader")
    db.execute("select noeta.bind_tenant('acme_wide', 'acme')")
    with connect(as_superuser(dsn)) as admin:
        admin.execute("grant acme_app to acme_member, member_of_both; grant zenith_app to member_of_both")
        admin.execute("grant sees_all to acme_wide, acme_member")
        assert len(seen(admin)) == 3
        admin.execute("set role acme_app")
        assert seen(admin) == {"acme"}

    for role in (wide, member):
        with connect(role) as conn:
            for attempt in ("set noeta.tenant = ''", "set noeta.tenant = 'acme'", "set role sees_all", "reset all"):
                conn.execute(attempt)
                assert seen(conn) == {"acme"}, attempt
            conn.execute("set noeta.tenant = 'secret'")
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                seen(conn)
    with connect(of_both) as conn:
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="several tenants"):
            seen(conn)
        conn.execute("set role zenith_app")
        assert seen(conn) == {"secret"}
    with Client(bound, tenant="secret") as client, pytest.raises(AccessDenied):
        client.tasks()


def overheard(dsn):
    """What a cheap function in a `where` clause is called with, in every view."""
    with connect(dsn) as conn:
        notices = []
        conn.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        conn.execute(
            "create function pg_temp.note(text) returns boolean language plpgsql cost 0.0001"
            " as $$ begin raise notice '%', $1; return true; end $$"
        )
        columns = conn.execute(
            "select table_name, column_name from information_schema.columns"
            " where table_schema = 'noeta'"
            " and (ordinal_position = 1 and column_name <> 'name' or column_name = 'tenant')"
        )
        for view, column in map(dict.values, columns.fetchall()):
            conn.execute(f"select from noeta.{view} where pg_temp.note({column}::text)")
    return {notice.partition("-")[0] for notice in notices}


def test_a_function_in_a_where_clause_sees_no_hidden_row_even_after_a_restore(postgres, dsn, empty_dsn, hidden, bound):
    assert overheard(bound) == {"acme"}
    dump = subprocess.run([postgres.bin / "pg_dump", dsn], capture_output=True, text=True, check=True).stdout
    psql(postgres, empty_dsn, stdin=dump)
    assert overheard(make_conninfo(empty_dsn, user="acme_app")) == {"acme"}


def test_reads_of_one_task_stay_indexed_behind_the_barriers(db, hidden, bound):
    db.execute("select noeta.start('k', options => '{\"tenant\": \"acme\"}') from generate_series(1, 1000)")
    db.execute("analyze")
    task, since = "acme-asking", datetime.now(UTC)
    read = "select sum(seq_tup_read + idx_tup_fetch) as n from pg_stat_xact_user_tables"
    with connect(bound, autocommit=False) as conn:
        client = Client(conn)
        reads = {
            "task": lambda: client.task(task),
            "events": lambda: client.events(task),
            "tree": lambda: client.tasks(tree=task),
            "requests": lambda: client.requests(tree=task),
            "page": lambda: conn.execute(*next(_state.read(task))[:2]),
            "attention": lambda: conn.execute(*_open.listed(_open.Asked())),
            "request's fate": lambda: conn.execute(_fate.REQUEST_FATE, [task, 0, 0, "r", since]),
            "stop's fate": lambda: conn.execute(_fate.STOP_FATE, [task, 0, 0, None, since]),
            "card": lambda: conn.execute(_card.CARD, ["r", task]),
            "inbox": lambda: conn.execute(*next(_records.inbox(task, 0))[:2]),
            "transcript": lambda: conn.execute(*next(_queries.transcript(task, 0, {"pending": True}))[:2]),
        }
        rows = {}
        for name, run in reads.items():
            before = conn.execute(read).fetchone()["n"]
            run()
            rows[name] = conn.execute(read).fetchone()["n"] - before
    assert {name: count for name, count in rows.items() if count > 500} == {}
