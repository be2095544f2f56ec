-- Adds the runs that have fallen due to those owed, and keeps the latest that catch_up allows. It counts back from now,
-- so a year of missed runs costs no more than those that are kept.
create function noeta._owe(plan noeta._timetable, now timestamptz) returns noeta._timetable
language plpgsql stable as $$
declare
  catch_up int := coalesce((plan.options ->> 'catch_up')::int, 1);
  cron noeta._cron;
  run timestamptz := now + interval '1 microsecond';
  due timestamptz[] := array[]::timestamptz[];
begin
  if plan.next_at <= now then
    cron := noeta._read_cron(plan.cron);
    while cardinality(due) < greatest(catch_up, 1) and run > plan.next_at loop
      -- No earlier than next_at, which stands even if the zone's rules have changed since.
      run := greatest(plan.next_at, noeta._nearest_run(cron, plan.timezone, run - interval '1 microsecond', false));
      due := run || due;
    end loop;
    plan.next_at := noeta._nearest_run(cron, plan.timezone, now, true);
  end if;
  due := plan.owed || due;
  plan.owed := array(
    select at from unnest(due[cardinality(due) - greatest(catch_up, 1) + 1:]) at
    where catch_up > 0 or at > now - interval '1 minute' order by at
  );
  return plan;
end
$$;
