"""The migrations and the SQL reference say what sql/ says."""

import pytest

from noeta_pg import SchemaError, schema
from tests.support import psql
from tests.support.releases import frozen_copy, later_release, pg_dump, release_in_steps
from tools import migration, reference


@pytest.mark.parametrize("release", ["this", "later"])
def test_the_migrations_and_the_sql_folder_give_the_same_schema(
    postgres, dsn, empty_dsn, monkeypatch, tmp_path, release
):
    root = migration.ROOT
    if release == "later":
        root = later_release(tmp_path).parent.parent
        monkeypatch.setattr(schema, "MIGRATIONS", root / "migrations")
        assert schema.install(dsn)
    monkeypatch.setattr(schema, "MIGRATIONS", tmp_path / "none")
    psql(postgres, empty_dsn, stdin=schema.script())  # With no migrations, only the schema and its ledger.
    psql(postgres, empty_dsn, "--file", root / "sql" / "manifest.sql")
    migrated, loaded = (pg_dump(postgres, each, "--schema-only").splitlines() for each in (dsn, empty_dsn))
    assert migrated == loaded, "run `make migration`, and write by hand what it asks for"


def test_the_unreleased_migration_is_current_and_the_released_ones_are_untouched():
    if found := migration.draft():
        path, text, _ = found
        assert path.read_text().splitlines() == text.splitlines(), "run `make migration`"


def test_a_later_migration_has_only_what_changed_and_keeps_what_was_written_by_hand(tmp_path):
    path = later_release(tmp_path)
    text = path.read_text()
    assert text.startswith("alter table noeta._task add column")
    assert "create or replace function noeta._save(" in text
    assert "function noeta.start(" not in text
    assert migration.draft(tmp_path) == (path, text, ["sql/tables.sql"])
    migration.freeze(tmp_path)
    assert migration.draft(tmp_path) is None


def test_steps_before_and_after_the_written_part_are_kept(tmp_path):
    path = release_in_steps(tmp_path)
    text = path.read_text()
    assert text.index("-- step: index") < text.index("-- sql/settings.sql") < text.index("-- step: batches")
    assert migration.draft(tmp_path) == (path, text, [])


def edit(root, name, old, new):
    path = root / "sql" / name
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_reworded_comments_reach_the_database_but_no_worker_insists_on_them(dsn, db, tmp_path, monkeypatch):
    root = frozen_copy(tmp_path)
    edit(root, "access/grant_access.sql", "-- The views call", "-- It's the views;\n  -- they call")
    edit(root, "access/grant_access.sql", "'Lets a role", "'Allows -- yes; a role")
    edit(root, "settings.sql", "-- Every", "-- Each")
    edit(root, "tables.sql", "create table", "comment on table noeta._migration is 'New.';\n-- New.\ncreate table")
    migration.write(root)
    assert migration.draft(root)[2] == []
    monkeypatch.setattr(schema, "MIGRATIONS", root / "migrations")
    schema.check(db)

    assert schema.install(dsn)
    comments = "obj_description('noeta.grant_access'::regproc) as a, obj_description('noeta._migration'::regclass) as b"
    assert [text[:6] for text in db.execute(f"select {comments}").fetchone().values()] == ["Allows", "New."]


@pytest.mark.parametrize(
    ("old", "new"),
    [("must be reader", "must be  reader"), ("must be reader", "must -- be reader"), ("access <> ", "access = ")],
)
def test_any_other_change_is_insisted_on(db, tmp_path, monkeypatch, old, new):
    root = frozen_copy(tmp_path)
    edit(root, "access/grant_access.sql", old, new)
    migration.write(root)
    monkeypatch.setattr(schema, "MIGRATIONS", root / "migrations")
    with pytest.raises(SchemaError, match="to upgrade it"):
        schema.check(db)


def test_a_stale_migration_is_not_frozen_and_a_frozen_one_cannot_change(tmp_path):
    frozen_copy(tmp_path)
    (tmp_path / "sql" / "core" / "_now.sql").write_text("create function noeta._now() ...")
    with pytest.raises(SystemExit, match=r"_changes\.sql is stale"):
        migration.freeze(tmp_path)
    (tmp_path / "migrations" / "0001_kernel.sql").write_text("select;")
    with pytest.raises(SystemExit, match=r"0001_kernel\.sql is released"):
        migration.write(tmp_path)


@pytest.mark.parametrize(
    ("manifest", "complaint"),
    [
        ("", "leaves out a.sql"),
        ("\\ir a.sql\n\\ir b.sql", "b.sql, which does not exist"),
        ("\\set x 1\n\\ir a.sql", "without psql"),
    ],
)
def test_a_faulty_manifest_makes_no_migration(tmp_path, manifest, complaint):
    (tmp_path / "sql").mkdir()
    (tmp_path / "sql" / "a.sql").write_text("select;")
    (tmp_path / "sql" / "manifest.sql").write_text(manifest)
    with pytest.raises(SystemExit, match=complaint):
        migration.draft(tmp_path)


def test_the_sql_reference_is_current(dsn):
    assert reference.REFERENCE.read_text().splitlines() == reference.render(dsn).splitlines(), "run `make reference`"


def test_every_public_function_and_view_has_a_comment(dsn):
    objects = reference.public_objects(dsn)
    assert {"start", "tasks"} <= {each.name for each in objects}
    assert [each.name for each in objects if not each.comment] == []
