-- Installs or upgrades schema noeta. It is one statement, so all of it applies or none does, inside a
-- transaction or outside one. Applying it twice, or from several sessions at once, is harmless.
do $noeta_install$
declare
  callers_search_path constant pg_catalog.text := pg_catalog.current_setting('search_path');
  callers_lock_timeout constant pg_catalog.text := pg_catalog.current_setting('lock_timeout');
  callers_role constant pg_catalog.text := pg_catalog.current_setting('role');
  attempts constant int := {attempts};
  namespace pg_catalog.oid;
  ledger pg_catalog.oid;
  owner pg_catalog.name;
  each_view pg_catalog.regclass;
begin
  perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  perform pg_advisory_xact_lock({lock});

  if current_setting('server_version_num')::int < 140000 then
    raise feature_not_supported
      using message = 'noeta-pg needs Postgres 14 or later, and this is ' || current_setting('server_version');
  end if;

  if current_setting('server_encoding') <> 'UTF8' then
    raise feature_not_supported using message = format(
      'database "%s" has the encoding %s, which cannot hold all text: create one with "encoding UTF8 template template0"',
      current_database(), current_setting('server_encoding')
    );
  end if;

  -- "create schema if not exists" would need the right to create schemas even when there is one.
  if not exists (select from pg_namespace where nspname = 'noeta') then
    create schema noeta;
  end if;

  select n.oid, c.oid, pg_get_userbyid(coalesce(c.relowner, n.nspowner)) into namespace, ledger, owner
  from pg_namespace n left join pg_class c on c.relnamespace = n.oid and c.relname = '_migration'
  where n.nspname = 'noeta';

  -- The functions run as their owner, so everything must have the same one, whoever installs or upgrades.
  if not pg_has_role(owner, 'member') then
    raise insufficient_privilege
      using message = format('the schema belongs to role "%s": connect as that role, or as a member of it', owner);
  elsif owner <> current_user then
    perform set_config('role', owner, true);
  end if;

  if ledger is not null then
    perform set_config('noeta.existing', array(
      select objid from pg_depend where refclassid = 'pg_namespace'::regclass and refobjid = namespace
      union all
      select reltype from pg_class where relnamespace = namespace
      union all
      select oid from pg_class where relnamespace = namespace
      union all
      select namespace
    )::text, true);
  elsif exists (
    select from pg_depend
    where refclassid = 'pg_namespace'::regclass and refobjid = namespace
      and classid not in ('pg_extension'::regclass, 'pg_default_acl'::regclass)
  ) then
    raise duplicate_schema using message = 'a schema of that name is there already, and is not empty';
  else
    create table noeta._migration (
      version int primary key,
      name text not null,
      breaking boolean not null,
      applied_at timestamptz not null default now()
    );
    comment on table noeta._migration is
      'The migrations applied so far. A release that does not know a breaking one refuses to work here.';

    create function noeta.schema_version(out version int, out last_breaking int)
    language sql stable security definer set search_path = pg_catalog, pg_temp
    as 'select 0, 0';  -- Replaced below, as it is in a schema that 0.1.0 installed.
    revoke all on function noeta.schema_version from public;
    comment on function noeta.schema_version is
      'The number of the latest migration, and of the latest breaking one (0 if there is none). '
      'A worker written for version N can run here if `last_breaking <= N` and `N <= version`.';
  end if;

  if exists (select from noeta._migration where breaking and version > {latest}) then
    raise object_not_in_prerequisite_state
      using message = 'schema noeta has a breaking change that is newer than this script: upgrade noeta-pg';
  end if;
  if not {outside_extension} and ledger is not null
    and not exists (select from pg_depend where classid = 'pg_class'::regclass and objid = ledger and deptype = 'e') then
    raise duplicate_schema using message = 'schema noeta is installed already, by `noeta-pg install`';
  end if;
  if {outside_extension} and exists (select from pg_extension where extname = 'noeta')
    and not exists (select from noeta._migration where version = {latest}) then
    raise object_not_in_prerequisite_state using message =
      'it is an extension there: copy the files of `noeta-pg extension`, and run "alter extension noeta update"';
  end if;

  -- Every worker and sender queues up behind a migration that waits for a table. So it waits briefly, and if that
  -- is not enough, lets go of all it has and tries again.
  perform set_config('lock_timeout', '500ms', true);
  for attempt in 1 .. attempts loop
    begin
      -- A reader locks a view and then its tables. Under steady load, a migration that takes them in the other order
      -- always finds one in its way. This changes nothing, and unlike "lock table" takes the view alone.
      if attempt > 1 then
        for each_view in select oid from pg_class where relnamespace = namespace and relkind = 'v' order by oid loop
          execute format('alter view %s owner to %I', each_view, owner);
        end loop;
      end if;

      -- A migration with steps left has a next_step. It does not count as applied, but may be breaking already.
      if not exists (select from pg_attribute where attrelid = 'noeta._migration'::regclass and attname = 'next_step') then
        alter table noeta._migration add column next_step int, add column last_key text;
        create or replace function noeta.schema_version(out version int, out last_breaking int)
        language sql stable security definer set search_path = pg_catalog, pg_temp
        as 'select coalesce(max(m.version) filter (where m.next_step is null), 0),
              coalesce(max(m.version) filter (where m.breaking), 0)
            from noeta._migration as m';
      end if;
{steps}
      exit;
    exception when lock_not_available or deadlock_detected then
      if attempt = attempts then
        raise lock_not_available using message = 'a long transaction has its tables in use: '
          '`noeta-pg doctor` lists those. Nothing changed since the last step that was committed';
      end if;
      perform pg_sleep(least(attempt * 0.25, 2));
    end;
  end loop;

  if current_setting('role') <> callers_role then
    perform set_config('role', callers_role, true);
  end if;
  perform set_config('noeta.existing', '', true);
  perform set_config('lock_timeout', callers_lock_timeout, true);
  perform set_config('search_path', callers_search_path, true);
end
$noeta_install$;
