-- Who is calling: the role and, for what a task sends, that task.
create function noeta._sender(task_id text default null) returns jsonb
language sql stable as $$
  select jsonb_strip_nulls(jsonb_build_object(
    'role', coalesce(nullif(current_setting('role'), 'none'), session_user),
    'task_id', _sender.task_id
  ))
$$;
