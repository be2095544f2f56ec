"""Other releases: the real 0.1.0, from git, and later ones, which exist only in tests and are made as real ones are."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from noeta_pg import schema
from tests.support.processes import Workers
from tools import migration

_FIRST = "e63ad5f"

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


@dataclass
class Release:
    """Starts processes that import noeta_pg from `folder`, and the tests' own modules from this checkout."""

    folder: Path

    def run(self, *arguments):
        """Run Python, which must succeed, and return what it printed."""
        done = subprocess.run([*self.python, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def workers(self, *arguments, **options):
        workers = Workers(*arguments, **options)
        workers._command[:0] = self._launcher
        return workers

    @property
    def python(self):
        return [*self._launcher, sys.executable, "-P"]

    @property
    def _launcher(self):
        return ["env", f"PYTHONPATH={self.folder}:{migration.ROOT}"]


TODAY = Release(migration.ROOT)


def first_release(folder):
    """Unpack 0.1.0 under `folder`. It needs a clone that has its commit."""
    release = Release(folder / "0.1.0")
    release.folder.mkdir()
    archive = subprocess.check_output(["git", "archive", _FIRST, "noeta_pg", "migrations"], cwd=migration.ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=release.folder, check=True)
    found = release.run("-c", "from importlib.util import find_spec; print(find_spec('noeta_pg').origin)")
    assert found.startswith(str(release.folder))
    return release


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
    for name in ("claims/claim.sql", "inbox/answer.sql", "storage/_save.sql"):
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
