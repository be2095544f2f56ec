-- Leaves the task with nothing in flight.
create function noeta._land(task noeta._state) returns noeta._state
language plpgsql as $$
begin
  if task.in_flight -> 0 ? 'count' then
    delete from noeta._activity a where a.task_id = task.task_id;
  end if;
  task.in_flight := null;
  return task;
end
$$;
