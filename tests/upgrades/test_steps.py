"""Migrations that build an index concurrently and fill a column in batches."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from click.testing import CliRunner
from psycopg.conninfo import make_conninfo

from noeta_pg import SchemaError, schema
from noeta_pg.cli import main
from tests.support import OWNER, as_superuser, connect, psql, until
from tests.support.releases import add_tasks, assert_noted, release_in_steps
from tests.support.roles import as_role, rights


@pytest.fixture
def later(dsn, db, tmp_path, monkeypatch):
    add_tasks(db)
    path = release_in_steps(tmp_path)
    monkeypatch.setattr(schema, "MIGRATIONS", path.parent)
    return path


@pytest.fixture(params=["install", "psql"])
def upgrade(request, postgres, later):
    """Each way that can commit as it goes. It returns whether it got to the end."""
    script = CliRunner().invoke(main, ["sql", "--in-steps"]).output

    def run(dsn):
        dsn = make_conninfo(dsn, application_name="installer")
        if request.param == "psql":
            command = [postgres.bin / "psql", "--no-psqlrc", "--quiet", "--dbname", dsn]
            return subprocess.run(command, input=script, text=True).returncode == 0
        try:
            schema.install(dsn)
        except psycopg.OperationalError:
            return False
        return True

    return run


@contextmanager
def old_snapshot(dsn):
    """A concurrent build cannot finish until this is over. It holds no lock."""
    with connect(dsn) as conn:
        conn.execute("begin isolation level repeatable read; select")
        yield


@contextmanager
def third_batch_held_up(dsn):
    with connect(dsn) as conn:
        conn.execute("select pg_advisory_lock(hashtext('t20'))")
        yield


def installer_waiting_for(db, event):
    query = """select pid from pg_stat_activity
               where datname = current_database() and application_name = 'installer' and wait_event = %s"""
    return until(lambda: db.execute(query, [event]).fetchone())["pid"]


def kill(db, pid):
    assert db.execute("select pg_terminate_backend(%s, 10000) as gone", [pid]).fetchone()["gone"]


def test_calls_go_on_during_each_step_and_a_killed_upgrade_goes_on_from_there(dsn, db, upgrade):
    db.execute("set lock_timeout = '1s'")
    with ThreadPoolExecutor() as threads:
        with old_snapshot(dsn):
            first = threads.submit(upgrade, dsn)
            pid = installer_waiting_for(db, "virtualxid")
            db.execute("select noeta.signal('t01', 'go')")
            kill(db, pid)
            assert not first.result()
        assert db.execute("select from pg_index where not indisvalid").rowcount == 1

        with third_batch_held_up(dsn):
            second = threads.submit(upgrade, dsn)
            pid = installer_waiting_for(db, "advisory")
            db.execute("select noeta.signal('t01', 'go'), noeta.signal('t25', 'go')")
            kill(db, pid)
            assert not second.result()
    assert db.execute("select from noeta._task where note = '+'").rowcount == 20
    with pytest.raises(SchemaError, match="`noeta-pg install` to upgrade"):
        schema.check(db)

    assert upgrade(dsn)
    assert_noted(db)


def test_several_installers_at_once_do_each_step_once(dsn, db, upgrade):
    db.execute(f"alter database {db.info.dbname} set default_transaction_isolation = 'serializable'")
    polling = "select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"
    with ThreadPoolExecutor() as threads:
        with old_snapshot(dsn):
            installers = [threads.submit(upgrade, dsn) for _ in range(3)]
            installer_waiting_for(db, "virtualxid")
            until(lambda: db.execute(polling).rowcount == 2)
        assert all(installer.result() for installer in installers)
    assert_noted(db)


def test_of_several_calls_one_reports_the_migration(dsn, later):
    with ThreadPoolExecutor() as threads:
        assert sorted(threads.map(schema.install, [dsn] * 3)) == [[], [], [later.stem]]


@pytest.mark.parametrize("killed", [False, True], ids=["from the start", "after a killed build"])
@pytest.mark.parametrize("way", ["one statement", "a caller's transaction"])
def test_where_nothing_can_be_committed_the_same_work_is_done_plainly(postgres, dsn, db, later, way, killed):
    if killed:
        with ThreadPoolExecutor() as threads, old_snapshot(dsn):
            threads.submit(schema.install, make_conninfo(dsn, application_name="installer"))
            pid = installer_waiting_for(db, "virtualxid")
            with pytest.raises(psycopg.errors.ObjectInUse, match="another installer is building index _task_note"):
                db.execute(schema.script())
            kill(db, pid)
    if way == "one statement":
        db.execute(schema.script(), prepare=True)  # Only a single statement can be prepared.
    else:
        with db.transaction(force_rollback=True):
            assert schema.install(db) == [later.stem]
        with db.transaction():
            assert schema.install(db) == [later.stem]
    assert_noted(db)


def test_an_empty_database_gets_every_step(empty_dsn, upgrade):
    assert upgrade(empty_dsn)
    with connect(empty_dsn) as db:
        schema.check(db)


def test_rights_are_as_they_should_be_between_the_steps(dsn, db, later):
    as_role(dsn, "workers", "worker")
    db.execute("alter default privileges grant all on tables to public")
    with ThreadPoolExecutor() as threads:
        with old_snapshot(dsn):
            installing = threads.submit(schema.install, make_conninfo(dsn, application_name="installer"))
            installer_waiting_for(db, "virtualxid")
            assert rights(dsn, "public") == set()
            assert "select early_notes" in rights(dsn, "workers")
        installing.result()


def test_the_callers_connection_is_left_as_it_was_and_its_time_limit_does_not_end_a_build(dsn, db, later):
    with (
        ThreadPoolExecutor() as threads,
        connect(as_superuser(dsn), autocommit=False, application_name="installer") as conn,
    ):
        conn.execute("set search_path = mine; set statement_timeout = '2s'")
        conn.commit()
        with old_snapshot(dsn):
            installing = threads.submit(schema.install, conn)
            slow = "select from pg_stat_activity where query ~ '^create index' and now() - query_start > '2.1s'"
            with connect(as_superuser(dsn)) as admin:
                until(lambda: admin.execute(slow).rowcount)
        assert installing.result() == [later.stem]
        assert not conn.autocommit
        settings = "current_user::text, current_setting('search_path'), current_setting('statement_timeout')"
        assert conn.execute(f"select array[{settings}]").fetchone()["array"] == ["postgres", "mine", "2s"]
        assert not db.execute("select from pg_locks where locktype = 'advisory'").rowcount
    assert db.execute("select from pg_class where relname = '_task_note' and relowner = %s::regrole", [OWNER]).rowcount


def test_batches_give_up_on_a_row_that_stays_locked_and_go_on_later(postgres, dsn, db, later, monkeypatch):
    monkeypatch.setattr(schema, "_ATTEMPTS", 1)
    with third_batch_held_up(dsn), pytest.raises(SchemaError, match=r"a long transaction.*again to go on"):
        schema.install(dsn)
    psql(postgres, dsn, stdin=schema.script())
    assert_noted(db)


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        ("-- step: idnex\nselect;", 'unknown kind "idnex"'),
        ("-- step: index\ncreate index on noeta._task (kind);", "one `create index NAME on`"),
        ("-- step: batches\nselect 'a'", 'does not get past the key "a"'),
    ],
)
def test_a_faulty_step_is_named(dsn, later, step, complaint):
    later.write_text(step)
    with pytest.raises(SchemaError, match=complaint):
        schema.install(dsn)
