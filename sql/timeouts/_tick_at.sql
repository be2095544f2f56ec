-- When _tick next has something to do.
create function noeta._tick_at(queue text) returns timestamptz
language plpgsql stable as $$
begin
  return least(
    (select min(t.timeout_at) from noeta._task t where t.queue = _tick_at.queue and t.timeout_at is not null),
    (select min(s.due_at) from noeta._timetable s where s.queue = _tick_at.queue and s.due_at is not null)
  );
end
$$;
