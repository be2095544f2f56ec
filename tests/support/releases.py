"""A later release, which exists only in tests. It is made as a real one would be, by tools/migration.py."""

import re
import shutil
import subprocess

from tools import migration

_BY_HAND = """
alter table noeta._task add column note text;
drop function noeta.claim;
drop function noeta.answer;
drop view noeta.timers;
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


def pg_dump(server, dsn, *options):
    done = subprocess.run([server.bin / "pg_dump", *options, "--dbname", dsn], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return re.sub(r"^\\(un)?restrict .*\n", "", done.stdout, flags=re.MULTILINE)  # A random key, where there is one.
