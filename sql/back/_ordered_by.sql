-- Who is sending a task back, as the log records it.
create function noeta._ordered_by(task_id text, on_behalf_of text) returns jsonb
language sql stable as $$
  select jsonb_strip_nulls(jsonb_build_object(
    'sender', noeta._sender(), 'on_behalf_of', noeta._id(task_id, 'on_behalf_of', to_jsonb(on_behalf_of), false)
  ))
$$;
