-- Installs or upgrades schema noeta. It is one statement, so all of it applies or none does, inside a
-- transaction or outside one. Applying it twice, or from several sessions at once, is harmless.
do $noeta_install$
declare
  callers_search_path constant text := pg_catalog.current_setting('search_path');
begin
  perform pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
  perform pg_advisory_xact_lock({lock});

  if current_setting('server_version_num')::int < 140000 then
    raise feature_not_supported
      using message = 'noeta-pg needs Postgres 14 or later, and this is ' || current_setting('server_version');
  end if;

  -- "create schema if not exists" would need the right to create schemas even when there is one.
  if not exists (select from pg_namespace where nspname = 'noeta') then
    create schema noeta;
  end if;

  if not exists (select from pg_tables where schemaname = 'noeta' and tablename = 'migrations') then
    create table noeta.migrations (
      version int primary key,
      name text not null,
      breaking boolean not null,
      applied_at timestamptz not null default now()
    );
    comment on table noeta.migrations is
      'The migrations applied so far. A release that does not know a breaking one refuses to work here.';

    create function noeta.schema_version(out version int, out last_breaking int)
    language sql stable security definer set search_path = pg_catalog, pg_temp
    as 'select coalesce(max(m.version), 0), coalesce(max(m.version) filter (where m.breaking), 0)
        from noeta.migrations as m';
    revoke all on function noeta.schema_version from public;
    comment on function noeta.schema_version is
      'The number of the latest migration, and of the latest breaking one (0 if there is none). '
      'A worker written for version N can run here if `last_breaking <= N` and `N <= version`.';
  end if;

  if exists (select from noeta.migrations where breaking and version > {latest}) then
    raise object_not_in_prerequisite_state
      using message = 'schema noeta has a breaking change that is newer than this script: upgrade noeta-pg';
  end if;
{migrations}
  perform set_config('search_path', callers_search_path, true);
end
$noeta_install$;
