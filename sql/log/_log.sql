-- Adds one of the kernel's records to the task's new events.
create function noeta._log(task noeta._state, type text, data jsonb) returns noeta._state
language plpgsql immutable as $$
begin
  task.seq := task.seq + 1;
  task.new_events := task.new_events || (task.seq, type, data)::noeta._entry;
  return task;
end
$$;
