-- Every public function runs as the schema's owner, on a search path that no caller can change. The private ones
-- inherit both, and can be called by nobody else.
--
-- The kernel reaches each row through an index, and PL/pgSQL keeps a plan for the life of a connection. A plan made
-- while the tables were nearly empty would scan them, and go on scanning when they hold millions.
--
-- Every migration ends with this file.
do $$
declare
  entry_point regprocedure;
  is_pure boolean;
  each_view regclass;
  revocation text;
  -- What the installer found before it began. The rights on those are the owner's own doing, and stay.
  existing oid[] := coalesce(nullif(current_setting('noeta.existing', true), ''), '{}');
begin
  for entry_point, is_pure in
    select p.oid, p.proname = 'matches_wake' or p.proname ~ '_channel$' from pg_catalog.pg_proc p
    where p.pronamespace = 'noeta'::regnamespace and not starts_with(p.proname, '_')
  loop
    execute format('alter function %s security definer set search_path = pg_catalog, pg_temp', entry_point);
    continue when is_pure;
    execute format(
      'alter function %s set plan_cache_mode = force_generic_plan'
      ' set enable_seqscan = off set enable_bitmapscan = off set jit = off',
      entry_point
    );
  end loop;

  -- The trigger for rows keeps Postgres from writing through a view. The other refuses a write that matches no row.
  for each_view in
    select c.oid from pg_catalog.pg_class c
    where c.relnamespace = 'noeta'::regnamespace and c.relkind = 'v'
      and not exists (select from pg_catalog.pg_trigger t where t.tgrelid = c.oid and t.tgname = '_refuse_row')
    order by c.oid
  loop
    execute format(
      'create trigger _refuse_row instead of insert or update or delete on %1$s'
      ' for each row execute function noeta._refuse_write();'
      'create trigger _refuse_statement before insert or update or delete on %1$s'
      ' for each statement execute function noeta._refuse_write()',
      each_view
    );
  end loop;

  perform noeta._raise_barriers();

  -- Postgres gives functions and types to everyone, and a database's default privileges may give away more.
  for revocation in
    select distinct format(
      'revoke all on %s from %s', object.name, case acl.grantee when 0 then 'public' else acl.grantee::regrole::text end
    )
    from (
      select p.oid, 'function ' || p.oid::regprocedure, p.proowner, coalesce(p.proacl, acldefault('f', p.proowner))
      from pg_catalog.pg_proc p where p.pronamespace = 'noeta'::regnamespace
      union all
      select c.oid, 'table ' || c.oid::regclass, c.relowner, c.relacl
      from pg_catalog.pg_class c where c.relnamespace = 'noeta'::regnamespace
      union all
      select t.oid, 'type ' || t.oid::regtype, t.typowner, coalesce(t.typacl, acldefault('T', t.typowner))
      from pg_catalog.pg_type t where t.typnamespace = 'noeta'::regnamespace and t.typtype = 'c'
      union all
      select n.oid, 'schema noeta', n.nspowner, n.nspacl from pg_catalog.pg_namespace n where n.nspname = 'noeta'
    ) object (oid, name, owner, acl), aclexplode(object.acl) acl
    where acl.grantee <> object.owner and object.oid <> all(existing)
  loop
    execute revocation;
  end loop;
end
$$;
