-- Delivers one TimerFired. A deadline has no name, and is set by its Waiting event.
create function noeta._fire(task noeta._state, name text, text text, fire_at timestamptz, set_seq bigint)
returns noeta._state
language sql as $$
  select noeta._receive(task, (
    task.task_id,
    jsonb_build_object('type', 'TimerFired', 'name', name, 'text', text, 'fire_at', noeta._iso(fire_at)),
    format('timer:%s:%s', name, set_seq), true, false, noeta._sender(task.task_id)
  )::noeta._delivery)
$$;
