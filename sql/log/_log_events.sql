-- Checks a worker's events, and adds them to the task's new events.
create function noeta._log_events(task noeta._state, events jsonb) returns noeta._state
language plpgsql immutable as $$
declare
  entries noeta._entry[] := task.new_events;
  event jsonb;
  type text;
begin
  for i in 0 .. jsonb_array_length(events) - 1 loop
    event := noeta._payload(
      task.task_id, 'an event', noeta._object(task.task_id, 'an event', events -> i, '{type,data}')
    );
    type := noeta._id(task.task_id, 'an event''s type', event -> 'type');
    if noeta._is_kernels(type) then
      raise 'task %: only the kernel logs %', task.task_id, type using errcode = '22023';
    end if;
    task.seq := task.seq + 1;
    entries := array_append(entries, (task.seq, type, coalesce(event -> 'data', '{}'))::noeta._entry);
  end loop;
  task.new_events := entries;
  return task;
end
$$;
