"""The migrations and the SQL reference say what sql/ says."""

import re
import subprocess

import pytest

from noeta_pg import schema
from tests.support import psql
from tools import migration, reference


def dump(postgres, dsn):
    command = [postgres.bin / "pg_dump", "--schema-only", "--no-owner", "--dbname", dsn]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return re.sub(
        r"^\\(un)?restrict .*", "", text, flags=re.MULTILINE
    ).splitlines()  # A random key, where there is one.


def test_the_migrations_and_the_sql_folder_give_the_same_schema(postgres, dsn, empty_dsn, monkeypatch, tmp_path):
    monkeypatch.setattr(schema, "MIGRATIONS", tmp_path)
    psql(postgres, empty_dsn, stdin=schema.script())  # With no migrations, only the schema and its ledger.
    psql(postgres, empty_dsn, "--file", migration.MANIFEST)
    assert dump(postgres, dsn) == dump(postgres, empty_dsn), "run `make migration`"


def test_the_first_migration_is_current():
    assert migration.MIGRATION.read_text().splitlines() == migration.render().splitlines(), "run `make migration`"


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        ("", "leaves out a.sql"),
        ("\\ir a.sql\n\\ir b.sql", "b.sql, which does not exist"),
        ("\\set x 1\n\\ir a.sql", "without psql"),
    ],
)
def test_a_faulty_manifest_makes_no_migration(tmp_path, manifest, complaint):
    (tmp_path / "a.sql").write_text("select;")
    (tmp_path / "manifest.sql").write_text(manifest)
    with pytest.raises(SystemExit, match=complaint):
        migration.render(tmp_path / "manifest.sql")


def test_the_sql_reference_is_current(dsn):
    assert reference.REFERENCE.read_text().splitlines() == reference.render(dsn).splitlines(), "run `make reference`"


def test_every_public_function_and_view_has_a_comment(dsn):
    objects = reference.public_objects(dsn)
    assert {"start", "tasks"} <= {each.name for each in objects}
    assert [each.name for each in objects if not each.comment] == []
