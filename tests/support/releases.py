"""A later release, which exists only in tests. It is made as a real one would be, by tools/migration.py."""

import re
import shutil
import subprocess

from noeta_pg import schema
from tools import migration

_BY_HAND = """
alter table noeta._task add column note text;
drop function noeta.claim;
drop function noeta.answer;
drop view noeta.timers;
"""

_IN_STEPS = f"""
alter table noeta._task add column note text;
create view noeta.early_notes as select note from noeta._task;

-- step: index
-- For finding notes.
create index _task_note on noeta._task (note) where note is not null;

-- step
{migration.DIVIDER}
-- step: batches
with batch as (
  update noeta._task set note = concat(note, '+')
  where task_id in (select task_id from noeta._task where task_id > $1 order by task_id limit 10)
  returning task_id
)
select max(task_id) from pg_advisory_xact_lock(hashtext($1)), batch;
"""


def frozen_copy(folder):
    """Copy the kernel's sources, as they would be just after a release."""
    for name in ("sql", "migrations"):
        shutil.copytree(migration.ROOT / name, folder / name)
    if migration.draft(folder):
        migration.write(folder)
        migration.freeze(folder)
    return folder


def later_release(folder, breaking=False):
    """Return the path of a migration that adds a column to the hottest table, replaces `_save`, drops and remakes
    `claim`, `answer` and a view, and adds the view `notes`, `ping` for readers and `audit` for the owner alone.
    """
    root = frozen_copy(folder)

    def append(name, text):
        with (root / "sql" / name).open("a") as file:
            file.write(f"\n{text}\n")

    append("tables.sql", "alter table noeta._task add column note text;")
    append("views.sql", "create view noeta.notes as select task_id, note from noeta._task;")
    for name in ("ping", "audit"):
        append("feeds/watch.sql", f"create function noeta.{name}() returns text language sql as 'select ''pong''';")
    for name in ("claims/claim.sql", "inbox/answer.sql", "core/_save.sql"):
        append(name, "-- Changed.")
    grant = root / "sql" / "access" / "grant_access.sql"
    grant.write_text(grant.read_text().replace("schema_version,", "schema_version, ping,"))

    path = root / "migrations" / f"{len(list(root.glob('migrations/*.sql'))) + 1:04}_later.sql"
    path.write_text("-- breaking\n" * breaking + _BY_HAND)
    migration.write(root)
    return path


def release_in_steps(folder):
    """Return the path of a migration that adds a column, indexes it, and then adds a "+" to it in batches of ten.

    A batch waits for the advisory lock on the hash of the key before it.
    """
    root = frozen_copy(folder)
    path = root / "migrations" / f"{len(list(root.glob('migrations/*.sql'))) + 1:04}_steps.sql"
    path.write_text(_IN_STEPS)
    migration.write(root)
    return path


def add_tasks(db):
    db.execute("select noeta.start('k', null, 't' || to_char(n, 'FM00')) from generate_series(1, 35) n")


def assert_noted(db):
    """`release_in_steps` is complete, and has done each row of `add_tasks` once."""
    schema.check(db)
    assert db.execute("select note, count(*) from noeta._task group by 1").fetchall() == [{"note": "+", "count": 35}]
    indexes = db.execute("select indisvalid from pg_index where indexrelid::regclass::text ~ '_task_note'")
    assert indexes.fetchall() == [{"indisvalid": True}]


def pg_dump(server, dsn, *options):
    done = subprocess.run([server.bin / "pg_dump", *options, "--dbname", dsn], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return re.sub(r"^\\(un)?restrict .*\n", "", done.stdout, flags=re.MULTILINE)  # A random key, where there is one.
