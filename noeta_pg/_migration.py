"""A migration's file, `migrations/NNNN_name.sql`, and the SQL that applies each of its steps once.

These lines have a meaning in it:

    -- breaking         Older releases cannot work with it.
    -- comments only    Its own release can work without it.
    -- step: index      One `create index NAME on ...` follows.
    -- step: batches    One statement follows. It does some rows after the key `$1`, which is '' at first, and returns
                        the last of their keys, or null if there were none.
    -- step: bare       SQL follows that creates no function, table or type, so sql/settings.sql is not run after it.
    -- step             Ordinary SQL follows, as at the top of the file.

Every step can be done plainly, in the installer's transaction. An index or batches would block others meanwhile, so
where commits are possible that work is done ahead, and the plain step then finds nothing left to do.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from noeta_pg.errors import SchemaError

LOCK = int.from_bytes(b"noeta-pg")
# A concurrent build waits for older transactions, so it cannot hold the lock that installers and grants wait for.
BUILD_LOCK = int.from_bytes(b"noeta-ix")

_MARK = re.compile(r"^-- step(?:: *(.*?))? *$", re.MULTILINE)
_INDEX = re.compile(r"(?:\s*--.*)*\s*(create (?:unique )?index) (\w+)(\s+on\s[^;]+);?")
_SETTINGS = "\n-- sql/settings.sql\n"

_IS_PENDING = """not exists (
    select from noeta._migration where version = {version} and (next_step is null or next_step > {number})
  )"""
_IS_BUILT = "exists (select from pg_index where indexrelid = to_regclass('noeta.{index}') and indisvalid)"

# The row is inserted anew because an insert renews the grants, which must reach what this step has remade.
_ONCE = """
  if {is_pending} then
{work}
    delete from noeta._migration where version = {version};
    insert into noeta._migration (version, name, breaking, next_step) values ({version}, '{name}', {breaking}, {next});
  end if;
"""

_EXECUTE = """\
    execute $noeta_migration$
{sql}
$noeta_migration$;"""

_BUILD = """\
    if not {is_built} then
      if not pg_try_advisory_xact_lock({build_lock}) then
        raise object_in_use using message = 'another installer is building index {index} concurrently, '
          'and waits for this transaction to end: run this again when it has finished';
      end if;
      if to_regclass('noeta.{index}') is not null then
        drop index noeta.{index};
      end if;
{execute}
    end if;"""

_ONE_BATCH = """\
      declare
        after constant pg_catalog.text := (
          select coalesce(last_key, '') from noeta._migration where version = {version}
        );
        reached pg_catalog.text;
      begin
        execute $noeta_migration$
{sql}
$noeta_migration$ into reached using after;
        exit batches when reached is null;
        if reached = after then
          raise 'step {number} of migration {version} does not get past the key "%"', after;
        end if;
        update noeta._migration set last_key = reached where version = {version};
      end;"""

_BATCHES_AHEAD = """\
do $noeta_batches$
declare
  failures int := 0;
begin
  <<batches>> loop
    commit;
    set transaction isolation level read committed;
    set local search_path = pg_catalog, pg_temp;
    perform pg_advisory_xact_lock({lock});
    perform set_config('role', pg_get_userbyid(relowner), true) from pg_class where oid = 'noeta._migration'::regclass;
    exit when not {is_pending};
    set local lock_timeout = '200ms';
    begin
{batch}
      failures := 0;
    exception when lock_not_available or deadlock_detected then
      failures := failures + 1;
      if failures >= {attempts} then
        raise lock_not_available using message =
          'a long transaction has its rows in use: `noeta-pg doctor` lists those. Run this again to go on';
      end if;
      perform pg_sleep(least(failures * 0.25, 2));
    end;
  end loop;
end
$noeta_batches$;
"""

# It polls, and commits in between: a concurrent build would wait for the snapshot of a statement that is blocked.
TAKE_BUILD_LOCK = f"""\
do $$ begin
  while not pg_catalog.pg_try_advisory_lock({BUILD_LOCK}) loop
    perform pg_catalog.pg_sleep(0.2);
    commit;
  end loop;
end $$;
"""
DROP_BUILD_LOCK = f"do $$ begin perform pg_catalog.pg_advisory_unlock({BUILD_LOCK}); end $$;\n"

# A build that was killed leaves an invalid index behind.
_BUILD_AHEAD = """\
select unnest(array[
  format('set role %I', pg_get_userbyid(relowner)),
  'drop index concurrently if exists noeta.{index}',
  $noeta_migration${create} concurrently {index}{on}$noeta_migration$
])
from pg_class where oid = 'noeta._migration'::regclass and {is_pending}
  and not {is_built}
"""


@dataclass(frozen=True)
class Step:
    version: int
    number: int
    sql: str

    @property
    def is_pending(self) -> str:
        return _IS_PENDING.format(version=self.version, number=self.number)

    def plainly(self) -> str:
        """Return the PL/pgSQL that does its work in the installer's transaction."""
        return _EXECUTE.format(sql=self.sql) if self.sql else ""


class Index(Step):
    def plainly(self) -> str:
        return _BUILD.format(**self._parts(), build_lock=BUILD_LOCK, execute=super().plainly())

    def ahead(self) -> str:
        """Return a query for the statements that are needed to build it concurrently. They change the role."""
        return _BUILD_AHEAD.format(**self._parts(), is_pending=self.is_pending)

    def _parts(self) -> dict[str, str]:
        if not (found := _INDEX.fullmatch(self.sql)):
            raise SchemaError(f"Step {self.number} of migration {self.version} must be one `create index NAME on`.")
        return {"create": found[1], "index": found[2], "on": found[3], "is_built": _IS_BUILT.format(index=found[2])}


class Batches(Step):
    def plainly(self) -> str:
        return f"    <<batches>> loop\n{self._one()}\n    end loop;"

    def ahead(self, attempts: int) -> str:
        """Return a statement that commits each batch, together with the key that it has reached."""
        return _BATCHES_AHEAD.format(lock=LOCK, attempts=attempts, is_pending=self.is_pending, batch=self._one())

    def _one(self) -> str:
        return _ONE_BATCH.format(version=self.version, number=self.number, sql=self.sql)


_KINDS: dict[str | None, type[Step]] = {None: Step, "bare": Step, "index": Index, "batches": Batches}


@dataclass(frozen=True)
class Migration:
    version: int
    name: str
    path: Path

    def says(self, line: str) -> bool:
        return line in self.path.read_text(encoding="utf-8").splitlines()

    def steps(self) -> list[tuple[Step, str]]:
        """Return each step, with the PL/pgSQL that does it plainly unless it has been done."""
        pieces = _MARK.split(self.path.read_text(encoding="utf-8"))
        marks, texts = [None, *pieces[1::2]], pieces[::2]
        # Any step may be the last before a commit, so each must take back the rights that Postgres gives away.
        settings = "".join("".join(text.partition(_SETTINGS)[1:]) for text in texts)
        breaking = str(self.says("-- breaking")).lower()

        steps = []
        for number, (mark, text) in enumerate(zip(marks, texts, strict=True), 1):
            if mark not in _KINDS:
                raise SchemaError(f'Migration {self.version} has a step of the unknown kind "{mark}".')
            if mark is None and text.strip() and settings not in text:
                text += settings
            step = _KINDS[mark](self.version, number, text.strip())
            once = _ONCE.format(
                is_pending=step.is_pending,
                work=step.plainly(),
                version=self.version,
                name=self.name,
                breaking=breaking,
                next="null" if number == len(texts) else number + 1,
            )
            steps.append((step, once))
        return steps
