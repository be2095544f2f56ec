-- Cancels up to 1,000 of a queue's tasks whose time is up, passing over any tree in which a row is locked.
create function noeta._time_out(queue text, now timestamptz) returns int
language plpgsql as $$
declare
  id text;
  count int := 0;
begin
  for id in
    select t.task_id from noeta._task t where t.queue = _time_out.queue and t.timeout_at <= now
    order by t.timeout_at limit 1000 for no key update skip locked
  loop
    continue when not noeta._lock('{}', array[id], patient => false);
    -- Its parent's timeout may just have cancelled it.
    continue when not exists (select from noeta._task t where t.task_id = id and t.timeout_at is not null);
    perform noeta._deliver(array[(
      id, '{"type": "Cancel", "reason": "timeout", "turn_only": false}', null, true, true, noeta._sender(id)
    )::noeta._delivery]);
    count := count + 1;
  end loop;
  return count;
end
$$;
