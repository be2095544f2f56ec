import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus

from noeta_pg import App, Worker, schema
from noeta_pg.errors import SchemaError
from tests.support import OWNER, as_superuser, connect, connect_async, psql, until_blocked
from tests.support.roles import as_role

RELEASED = sorted(path.stem for path in schema.MIGRATIONS.glob("*.sql"))


@pytest.fixture
def add_migration(tmp_path, monkeypatch):
    """Play a later release. Deleting the returned file goes back to this one."""
    folder = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    monkeypatch.setattr(schema, "MIGRATIONS", folder)

    def add(sql):
        path = folder / f"{len(list(folder.glob('*.sql'))) + 1:04}_later.sql"
        path.write_text(sql)
        return path

    return add


@pytest.fixture(params=["sync", "async"])
def check(request):
    async def check(dsn):
        if request.param == "sync":
            with connect(dsn) as conn:
                schema.check(conn)
        else:
            async with await connect_async(dsn) as conn:
                await schema.check_async(conn)

    return check


def ledger(dsn):
    with connect(dsn) as conn:
        rows = conn.execute("select * from noeta._migration order by version")
        return [f"{row['version']:04}_{row['name']}" for row in rows]


def test_installing_twice_applies_each_migration_once(empty_dsn):
    assert schema.install(empty_dsn) == RELEASED
    assert schema.install(empty_dsn) == []
    assert ledger(empty_dsn) == RELEASED


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_four_installers_at_once_apply_it_once(empty_dsn, isolation):
    with (
        ThreadPoolExecutor() as threads,
        connect(empty_dsn) as a,
        connect(empty_dsn) as b,
        connect(empty_dsn) as c,
        connect(empty_dsn, autocommit=False) as first,
    ):
        first.execute("select")
        assert schema.install(first) == RELEASED
        others = []
        for conn in (a, b, c):
            conn.execute(f"set default_transaction_isolation = '{isolation}'")
            others.append(threads.submit(schema.install, conn))
            until_blocked(first, conn)
        first.commit()
        assert [other.result() for other in others] == [[], [], []]
    assert ledger(empty_dsn) == RELEASED


def test_the_script_waits_for_another_and_then_has_nothing_to_do(empty_dsn):
    with ThreadPoolExecutor() as threads, connect(empty_dsn) as second, connect(empty_dsn, autocommit=False) as first:
        first.execute(schema.script())
        waiting = threads.submit(second.execute, schema.script())
        until_blocked(first, second)
        first.commit()
        waiting.result()
    assert ledger(empty_dsn) == RELEASED


def test_installing_joins_the_callers_transaction_and_keeps_its_search_path(empty_dsn):
    with connect(empty_dsn, autocommit=False) as conn:
        conn.execute("set search_path = mine")
        schema.install(conn)
        assert conn.execute("show search_path").fetchone() == {"search_path": "mine"}
        conn.rollback()
    assert schema.install(empty_dsn) == RELEASED


def test_a_role_that_cannot_create_schemas_installs_into_one_made_for_it(empty_dsn):
    with connect(as_superuser(empty_dsn)) as admin:
        admin.execute(f"alter database {admin.info.dbname} owner to postgres")
        with pytest.raises(SchemaError, match="permission denied for database"):
            schema.install(empty_dsn)
        admin.execute(f"create schema noeta authorization {OWNER}")
    assert schema.install(empty_dsn) == RELEASED


def test_the_script_runs_twice_in_psql_and_counts_as_installed(postgres, empty_dsn):
    psql(postgres, empty_dsn, stdin=schema.script())
    psql(postgres, empty_dsn, "--single-transaction", "--file=-", stdin=schema.script())
    assert ledger(empty_dsn) == RELEASED
    assert schema.install(empty_dsn) == []


def test_an_upgrade_applies_only_what_is_new_and_as_it_is_written(dsn, db, add_migration):
    later = add_migration("create view noeta.later as select $$100% {a} %s \\ é$$ as text; -- the end")
    assert schema.install(dsn) == [later.stem]
    assert db.execute("table noeta.later").fetchone() == {"text": "100% {a} %s \\ é"}


def test_a_failed_upgrade_names_the_cause_and_changes_nothing(dsn, add_migration):
    add_migration("create table noeta.later ();")
    add_migration("select * from noeta.nowhere;")
    with pytest.raises(SchemaError, match=r'relation "noeta.nowhere" does not exist$'):
        schema.install(dsn)
    assert ledger(dsn) == RELEASED


async def test_a_missing_schema_says_what_to_run(empty_dsn, check):
    with pytest.raises(SchemaError, match=r"not installed.*`noeta-pg install`"):
        await check(empty_dsn)


async def test_an_older_schema_says_what_to_run(dsn, add_migration, check):
    add_migration("create table noeta.later ();")
    with pytest.raises(SchemaError, match=r"`noeta-pg install` to upgrade"):
        await check(dsn)


async def test_a_newer_schema_is_accepted_until_a_migration_is_breaking(dsn, db, add_migration, check):
    harmless = add_migration("create table noeta.later ();")
    schema.install(dsn)
    harmless.unlink()
    await check(dsn)
    assert schema.install(dsn) == []

    newer = [add_migration("select;"), add_migration("-- breaking\ndrop table noeta.later;"), add_migration("select;")]
    schema.install(dsn)
    await check(dsn)
    for path in newer:
        path.unlink()
    with pytest.raises(SchemaError, match="Upgrade the noeta-pg package"):
        await check(dsn)
    with pytest.raises(SchemaError, match="Upgrade the noeta-pg package"):
        schema.install(dsn)
    with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="upgrade noeta-pg"):
        db.execute(schema.script())


@pytest.mark.parametrize("encoding", ["LATIN1", "WIN1251", "EUC_JP", "SQL_ASCII"])
async def test_a_database_that_cannot_hold_all_text_is_refused_by_its_encodings_name(postgres, encoding, check):
    name = encoding.lower()
    dsn = make_conninfo(postgres.dsn, dbname=name)
    app = App()

    @app.workflow
    async def nothing(ctx):
        pass

    with connect(postgres.dsn) as admin:
        admin.execute(f"create database {name} template template0 encoding {encoding}")
        try:
            with pytest.raises(SchemaError, match=f"is {encoding}, which cannot hold all text"):
                schema.install(dsn)
            with connect(dsn) as db, pytest.raises(psycopg.errors.FeatureNotSupported, match=f"encoding {encoding}"):
                db.execute(schema.script())
            with pytest.raises(SchemaError, match=encoding):
                await check(dsn)
            with pytest.raises(SchemaError, match=encoding):
                await Worker(app, dsn).run()
        finally:
            admin.execute(f"drop database {name} with (force)")


def test_checking_needs_no_table_access_and_leaves_no_transaction_open(dsn):
    with connect(as_superuser(dsn), autocommit=False) as conn:
        conn.execute("grant usage on schema noeta to pg_monitor")
        conn.execute("grant execute on function noeta.schema_version to pg_monitor")
        conn.execute("set role pg_monitor")
        conn.commit()
        schema.check(conn)
        assert conn.info.transaction_status == TransactionStatus.IDLE
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            conn.execute("table noeta._migration")


def test_a_superuser_installs_in_the_name_of_the_schemas_owner_and_stays_themselves(empty_dsn):
    with connect(as_superuser(empty_dsn), autocommit=False) as admin:
        admin.execute(f"create schema noeta authorization {OWNER}")
        schema.install(admin)
        assert admin.execute("select current_user").fetchone() == {"current_user": "postgres"}
        owners = admin.execute(
            "select proowner::regrole::text as owner from pg_proc where pronamespace = 'noeta'::regnamespace"
            " union select relowner::regrole::text from pg_class where relnamespace = 'noeta'::regnamespace"
        )
        assert owners.fetchall() == [{"owner": OWNER}]


@pytest.mark.parametrize(
    ("before", "complaint"),
    [
        (f"create schema noeta; grant all on schema noeta to {OWNER}", 'belongs to role "postgres"'),
        (f"create schema noeta authorization {OWNER}; create table noeta.theirs ()", "is not empty"),
    ],
)
def test_a_schema_that_is_somebody_elses_is_left_alone(empty_dsn, before, complaint):
    with connect(as_superuser(empty_dsn)) as admin:
        admin.execute(before)
    with pytest.raises(SchemaError, match=complaint):
        schema.install(empty_dsn)


def test_a_role_with_access_can_run_install_only_while_nothing_is_pending(dsn, add_migration):
    workers = as_role(dsn, "workers", "worker")
    assert schema.install(workers) == []
    add_migration("select;")
    with pytest.raises(SchemaError, match=f'belongs to role "{OWNER}"'):
        schema.install(workers)


def test_a_migration_that_cannot_get_its_lock_gives_up_and_changes_nothing(dsn, add_migration, monkeypatch):
    monkeypatch.setattr(schema, "_ATTEMPTS", 1)
    add_migration("create table noeta.later (); alter table noeta._task add column note text;")
    with connect(dsn, autocommit=False) as idle:
        idle.execute("table noeta.tasks")
        with pytest.raises(SchemaError, match=r"a long transaction.*Nothing changed"):
            schema.install(dsn)
    assert ledger(dsn) == RELEASED
