"""The migrations that docs/alembic-django.md shows, run by the real Alembic and Django."""

import os
import re
import subprocess

import pytest
import sqlalchemy
from psycopg.conninfo import conninfo_to_dict

from noeta_pg import schema
from tests.support import as_superuser, connect, until
from tests.support.databases import database
from tests.support.pages import DOCS, PATIENCE_SECONDS, blocks, examples, search_path
from tests.upgrades.finishing import DUMPS, restore

PAGE = DOCS / "alembic-django.md"
SHOWN = {block.mark.removeprefix("part of: "): block.code for block in blocks(PAGE)}
ALEMBIC, DJANGO = (block.code for block in examples(PAGE, "sh"))

ENV = """
import sqlalchemy
from alembic import context

with sqlalchemy.create_engine({url!r}).connect() as connection:
    context.configure(connection, target_metadata=sqlalchemy.MetaData(), include_schemas=True, {include_name})
    with context.begin_transaction():
        context.run_migrations()
"""
MANAGE = """
from django.conf import settings
from django.core.management import execute_from_command_line

settings.configure(INSTALLED_APPS=["shop"], DATABASES={{"default": {database!r}}})
execute_from_command_line()
"""


def quoted(start):
    [code] = [piece for piece in PAGE.read_text(encoding="utf-8").split("`") if piece.startswith(start)]
    return code


def url_of(dsn, driver):
    return sqlalchemy.URL.create(f"postgresql+{driver}", query=conninfo_to_dict(dsn)).render_as_string()


def alembic(dsn, driver="psycopg", revision=SHOWN["the revision"]):
    """The revision before it leaves the transaction with a lock that a build on another connection would wait for."""
    earlier = """
        do $$ begin
          if to_regclass('noeta._task') is not null then lock noeta._task in row exclusive mode; end if;
        end $$
    """
    return f"{ALEMBIC}alembic check", {
        "alembic.ini": "[alembic]\nscript_location = .",
        "env.py": ENV.format(url=url_of(dsn, driver), include_name=quoted("include_name=")),
        "versions/1.py": "from alembic import op\nrevision, down_revision = '1', None\n"
        f"def upgrade(): op.execute({earlier!r})",
        "versions/2.py": f"{revision}revision, down_revision = '2', '1'",
    }


def alembic_on_psycopg2(dsn):
    revision = re.sub(r"schema\.install\(.*", quoted("schema.install(os"), SHOWN["the revision"])
    return alembic(dsn, "psycopg2", f"import os\n{revision}")


def django(dsn):
    options = conninfo_to_dict(dsn)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options}
    return DJANGO, {
        "manage.py": MANAGE.format(database=database),
        "shop/migrations/__init__.py": "",
        "shop/migrations/0001_noeta.py": SHOWN["the migration"],
    }


@pytest.mark.parametrize("project", [alembic, alembic_on_psycopg2, django])
def test_a_migration_installs_the_schema_and_upgrades_the_first_release_beside_its_senders(
    project, postgres, empty_dsn, tmp_path
):
    def migrate(dsn, folder):
        command, files = project(dsn)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        env = {**os.environ, "PATH": search_path(postgres), "NOETA_DSN": dsn}
        return subprocess.Popen(["bash", "-ec", command], cwd=folder, env=env)

    with database(postgres) as new, connect(new) as db:
        assert migrate(new, tmp_path / "new").wait(PATIENCE_SECONDS) == 0
        schema.check(db)

    restore(postgres, empty_dsn, DUMPS[0].read_text(encoding="utf-8"))
    building = """
        select from pg_stat_progress_create_index
        where datname = current_database() and command = 'CREATE INDEX CONCURRENTLY' and phase ~ 'old snapshots'
    """
    with connect(empty_dsn) as db, connect(empty_dsn) as report, connect(as_superuser(empty_dsn)) as admin:
        report.execute("begin isolation level repeatable read; select")  # Concurrent builds wait for its snapshot.
        upgrade = migrate(empty_dsn, tmp_path / "old")
        until(lambda: upgrade.poll() is not None or admin.execute(building).rowcount, timeout=PATIENCE_SECONDS)
        assert upgrade.poll() is None
        db.execute("select noeta.start('signal', task_id => 'meanwhile')")
        report.execute("commit")
        assert upgrade.wait(PATIENCE_SECONDS) == 0

        schema.check(db)
        assert db.execute("select * from noeta.check()").fetchall() == []
        assert db.execute("select from pg_index where not indisvalid").rowcount == 0
        assert db.execute("select from noeta.tasks where task_id = 'meanwhile'").rowcount == 1


def test_install_says_what_to_pass_in_place_of_another_librarys_connection(empty_dsn):
    with sqlalchemy.create_engine(url_of(empty_dsn, "psycopg2"), poolclass=sqlalchemy.NullPool).connect() as connection:
        for wrong in connection, connection.connection.driver_connection, connection.engine.url, None:
            with pytest.raises(TypeError, match=f"needs a DSN or a psycopg 3 Connection, not .*{type(wrong).__name__}"):
                schema.install(wrong)
