-- Starts up to 100 runs, of up to 32 of a queue's due schedules, and counts them. Each schedule has a subtransaction,
-- so that none can fail a claim; more than 64 of those would slow every session.
create function noeta._fire_schedules(queue text, now timestamptz) returns int
language plpgsql as $$
declare
  plan noeta._timetable;
  count int := 0;
  until timestamptz := clock_timestamp() + interval '100 ms';
begin
  for plan in
    select s.* from noeta._timetable s where s.queue = _fire_schedules.queue and s.due_at <= now
    order by s.due_at limit 32 for update skip locked
  loop
    begin
      count := count + noeta._fire_schedule(plan, now, 100 - count);
    exception when others then
      update noeta._timetable s set
        due_at = now + case sqlstate when '55P03' then interval '1 s' else interval '1 minute' end,
        error = case when sqlstate <> '55P03' then sqlerrm end
      where s.tenant = plan.tenant and s.name = plan.name;
    end;
    exit when count >= 100 or clock_timestamp() > until;
  end loop;
  return count;
end
$$;
