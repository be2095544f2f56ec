"""This release opens the database that each release has left, and finishes its tasks."""

import pytest

from noeta_pg import schema
from tests.support import connect
from tests.support.releases import later_release
from tests.upgrades import state_0_2
from tests.upgrades.finishing import DUMPS, finish, restore


@pytest.mark.parametrize("dump", DUMPS, ids=lambda path: path.stem)
async def test_a_releases_tasks_finish_after_an_upgrade_and_prune_leaves_nothing_of_them(postgres, empty_dsn, dump):
    restore(postgres, empty_dsn, dump.read_text(encoding="utf-8"))
    schema.install(empty_dsn)
    with connect(empty_dsn) as db:
        assert state_0_2.is_in(db) == (dump.stem != "0.1.0")
    await finish(empty_dsn)

    with connect(empty_dsn) as db:
        db.execute("select noeta.prune('0')")
        owned = db.execute(
            "select attrelid::regclass::text as name from pg_attribute join pg_class c on c.oid = attrelid"
            " where relnamespace = 'noeta'::regnamespace and relkind = 'r' and attname = 'task_id'"
        ).fetchall()
        assert len(owned) > 5
        assert [table for table in owned if db.execute(f"table {table['name']}").rowcount] == []


async def test_they_finish_after_a_migration_that_changes_a_table(postgres, empty_dsn, tmp_path, monkeypatch):
    restore(postgres, empty_dsn, DUMPS[-1].read_text(encoding="utf-8"))
    later = later_release(tmp_path)
    monkeypatch.setattr(schema, "MIGRATIONS", later.parent)
    assert later.stem in schema.install(empty_dsn)
    await finish(empty_dsn)


def test_the_latest_dump_has_every_kind_of_wait(postgres, empty_dsn):
    restore(postgres, empty_dsn, DUMPS[-1].read_text(encoding="utf-8"))
    with connect(empty_dsn) as db:

        def ids(where):
            return {row["task_id"] for row in db.execute(f"select task_id from noeta._task where {where}")}

        waits = db.execute("select distinct wait ->> 'on' as on from noeta.tasks where status = 'waiting'")
        kinds = {"input", "message", "approval", "question", "signal", "children", "group", "timer", "any"}
        assert {row["on"] for row in waits} == {*kinds, None}  # None: until start_at.
        assert ids("timer_at is not null") == {"named-timer", "agent-schedule"}
        assert ids("stopped = 'effect_in_flight'") == {"stopped", "agent-stopped"}
        assert ids("status = 'running'") == {"lapsed", "lapsed-effect", "agent-lapsed", "agent-lapsed-effect"}
        assert (ids("kept_lost"), ids("kept")) == ({"kept-lost"}, {"kept-lapsed"})
        assert ids("snapshot_seq is not null") == {"long", "agent-chat"}
