-- Locks a schedule of the caller's, and returns it.
create function noeta._load_schedule(name text, tenant text) returns noeta._timetable
language plpgsql as $$
declare
  owner text := noeta._schedule_owner(tenant);
  plan noeta._timetable;
begin
  select s.* into plan from noeta._timetable s where s.tenant = owner and s.name = _load_schedule.name for update;
  if not found then
    raise 'schedule %: no such schedule', left(name, 512) using errcode = 'NT001';
  end if;
  return plan;
end
$$;
