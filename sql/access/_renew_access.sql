-- Gives each role its levels again, so that they reach the functions and views that a migration has added or remade.
create function noeta._renew_access() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  granted record;
begin
  perform noeta.grant_access(r.rolname, substr(p.proname, 5))
  from pg_proc p, aclexplode(p.proacl) acl, pg_roles r
  where p.pronamespace = 'noeta'::regnamespace and starts_with(p.proname, '_as_')
    and r.oid = acl.grantee and r.oid <> p.proowner;

  for granted in
    select g.function_name, r.rolname from noeta._granted g, pg_roles r
    where r.oid = g.grantee and has_schema_privilege(r.oid, 'noeta', 'usage')
  loop
    execute format('grant execute on function noeta.%I to %I', granted.function_name, granted.rolname);
  end loop;
  delete from noeta._granted;
  return null;
end
$$;
