-- Does what the clock asks of a queue, other than waking tasks, and counts it.
create function noeta._tick(queue text) returns int
language plpgsql as $$
declare
  now timestamptz := noeta._now();
begin
  if (noeta._tick_at(queue) <= now) is not true then
    return 0;
  end if;
  return noeta._time_out(queue, now) + noeta._fire_schedules(queue, now);
end
$$;
