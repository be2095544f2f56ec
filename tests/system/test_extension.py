"""`create extension noeta`, its updates, and backups of both kinds of install."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner

from noeta_pg import SchemaError, schema
from noeta_pg.cli import main
from noeta_pg.embedded._binaries import major_version, output
from noeta_pg.embedded._server import TemporaryServer
from tests.support import OWNER, as_superuser, connect, psql
from tests.support.databases import database
from tests.support.releases import add_tasks, assert_noted, later_release, pg_dump, release_in_steps
from tests.support.roles import as_role, rights
from tests.upgrades.finishing import DUMPS, finish, restore


def copy_of_postgres(bin, top):
    """Copy a server's programs and shared files under `top`, and return the two new folders."""
    share, lib = map(Path, output(bin / "pg_config", "--sharedir", "--pkglibdir").splitlines())
    new_bin, new_share, new_lib = (top / path.relative_to("/") for path in (bin, share, lib))
    shutil.copytree(share, new_share, ignore=shutil.ignore_patterns("man", "doc", "locale", "noeta*"))
    new_bin.mkdir(parents=True)
    new_lib.parent.mkdir(parents=True, exist_ok=True)
    new_lib.symlink_to(lib)
    for program in ("postgres", "initdb", "pg_config"):
        shutil.copy(bin / program, new_bin)
    if Path(output(new_bin / "pg_config", "--sharedir")) != new_share:
        # Conda's builds have their location written into them, with room to spare.
        new = bytes(new_share)
        program = (new_bin / "postgres").read_bytes()
        (new_bin / "postgres").write_bytes(program.replace(bytes(share).ljust(len(new), b"\0"), new))
    for program in ("psql", "pg_dump", "pg_restore"):
        (new_bin / program).symlink_to(bin / program)
    return new_bin, new_share


@pytest.fixture(scope="module")
def host(postgres):
    """A server that looks for extensions in a folder of ours, `host.extensions`."""
    with tempfile.TemporaryDirectory() as folder:
        share = top = Path(folder).resolve()
        top.chmod(0o755)
        server = TemporaryServer()
        if major_version(postgres.bin) >= 18:
            server.settings["extension_control_path"] = f"{top}:$system"
        else:
            server.bin, share = copy_of_postgres(postgres.bin, top)
        server.extensions = share / "extension"
        with server:
            with connect(server.dsn) as admin:
                admin.execute(f"create role {OWNER} login")
            yield server


def write_files(host):
    for stale in host.extensions.glob("noeta*"):
        stale.unlink()
    result = CliRunner().invoke(main, ["extension", "--out", str(host.extensions)])
    assert result.exit_code == 0, result.output


@pytest.fixture
def fresh(host):
    write_files(host)
    with database(host) as dsn:
        yield dsn


def test_its_owner_needs_no_superuser_and_public_gets_nothing(host, fresh):
    with connect(fresh) as db:
        db.execute("create extension noeta")
        db.execute("select noeta.start('k')")
        assert schema.install(db) == []
        assert rights(fresh, "public") == set()
        db.execute("drop extension noeta")
        assert not db.execute("select from pg_depend where refobjid = 'noeta'::regnamespace").rowcount
    assert schema.install(fresh)


def test_neither_kind_of_install_is_laid_over_the_other(host, fresh, tmp_path, monkeypatch):
    with database(host) as plain, connect(plain) as db:
        schema.install(db)
        with pytest.raises(psycopg.errors.DuplicateSchema, match="installed already"):
            db.execute("create extension noeta")
    psql(host, fresh, "--command=create extension noeta")
    monkeypatch.setattr(schema, "MIGRATIONS", later_release(tmp_path).parent)
    with pytest.raises(SchemaError, match="alter extension noeta update"):
        schema.install(fresh)


def test_an_update_builds_indexes_and_fills_columns_in_its_one_transaction(host, fresh, tmp_path, monkeypatch):
    with connect(fresh) as db:
        db.execute("create extension noeta")
        add_tasks(db)
        monkeypatch.setattr(schema, "MIGRATIONS", release_in_steps(tmp_path).parent)
        write_files(host)
        db.execute("alter extension noeta update")
        assert_noted(db)


@pytest.mark.parametrize("upgraded", [False, True], ids=["as installed", "upgraded"])
@pytest.mark.parametrize("kind", ["extension", "plain"])
async def test_a_restored_backup_has_every_row_and_grant_and_its_tasks_finish(
    host, fresh, tmp_path, monkeypatch, kind, upgraded
):
    dump = DUMPS[0 if upgraded else -1].read_text(encoding="utf-8")  # The oldest goes through every migration.
    if kind == "extension":
        version = dump.split()[2].rstrip(".")
        psql(host, fresh, f"--command=create extension noeta version '{version}'")
    restore(host, fresh, dump)
    as_role(fresh, "staff", "worker", "approver")
    psql(host, fresh, "--command=grant execute on function noeta.prune to staff")  # A right that no level of it has.
    before = rights(fresh, "staff")

    if upgraded:
        monkeypatch.setattr(schema, "MIGRATIONS", later_release(tmp_path).parent)
        write_files(host)
    if kind == "extension":
        psql(host, fresh, "--command=alter extension noeta update")
    else:
        schema.install(fresh)
    granted = rights(fresh, "staff")
    assert granted >= before | ({"ping", "select notes"} if upgraded else set())

    backup = tmp_path / "backup"
    pg_dump(host, fresh, "--format=custom", f"--file={backup}")
    with database(host) as copy:
        subprocess.run([host.bin / "pg_restore", "--exit-on-error", "--dbname", as_superuser(copy), backup], check=True)
        with connect(fresh) as old, connect(copy) as new:
            tables = "select tablename from pg_tables where schemaname = 'noeta' and tablename !~ 'migration|secret'"
            for table in old.execute(tables).fetchall():
                rows = f"select t::text from noeta.{table['tablename']} t order by 1"
                assert new.execute(rows).fetchall() == old.execute(rows).fetchall()
        assert (rights(copy, "staff"), rights(copy, "public")) == (granted, set())
        await finish(copy, as_role(copy, "staff"))
