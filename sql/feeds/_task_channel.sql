create function noeta._task_channel(task_id text) returns text
language sql immutable as $$
  select noeta._channel('task', task_id)
$$;
