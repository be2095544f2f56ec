create function noeta.unschedule(name text, tenant text default null) returns boolean
language plpgsql as $$
declare
  owner text := noeta._schedule_owner(tenant);
begin
  delete from noeta._timetable s where s.tenant = owner and s.name = unschedule.name;
  return found;
end
$$;

comment on function noeta.unschedule is
'Deletes a schedule, and returns whether there was one. Runs that have started go on. `tenant` is by default
`current_tenant()`.';
