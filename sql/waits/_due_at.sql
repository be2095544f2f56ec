-- When the open wait falls due: at its deadline or, if the task is idle, its first named timer.
create function noeta._due_at(task noeta._state) returns timestamptz
language sql immutable as $$
  select least(task.deadline, case when task.idle then task.timer_at end)
$$;
