-- Without a barrier, Postgres may run a caller's own condition on rows that the view hides. With one, some queries are
-- slower, so there is none until a role is bound: any other can see all anyway, by changing a setting.
create function noeta._raise_barriers() returns void
language plpgsql as $$
declare
  each_view regclass;
begin
  for each_view in
    select c.oid from pg_catalog.pg_class c
    where c.relnamespace = 'noeta'::regnamespace and c.relkind = 'v' and not starts_with(c.relname, '_')
      and not coalesce(c.reloptions, '{}') @> '{security_barrier=true}' and exists (select from noeta._binding)
    order by c.oid
  loop
    execute format('alter view %s set (security_barrier = true)', each_view);
  end loop;
end
$$;

create function noeta._on_binding() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  perform noeta._raise_barriers();
  return null;
end
$$;
