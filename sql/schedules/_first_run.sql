-- When a schedule that is set or resumed now first runs.
create function noeta._first_run(plan noeta._timetable, now timestamptz) returns timestamptz
language plpgsql stable as $$
begin
  return noeta._nearest_run(
    noeta._read_cron(plan.cron), plan.timezone,
    greatest(now, (plan.options ->> 'start_at')::timestamptz - interval '1 microsecond'), true
  );
end
$$;
