-- Delivers one TimerFired. A deadline has no name, and is set by its Waiting event.
-- fire_at is in UTC, so that the log does not depend on the time zone of whoever claims.
create function noeta._fire(task noeta._task, name text, text text, fire_at timestamptz, set_seq bigint)
returns noeta._task
language sql as $$
  select noeta._receive(task, (
    task.task_id,
    jsonb_build_object(
      'type', 'TimerFired', 'name', name, 'text', text,
      'fire_at', (to_jsonb(fire_at at time zone 'UTC') #>> '{}') || '+00:00'
    ),
    format('timer:%s:%s', name, set_seq), true, false, noeta._sender(task.task_id)
  )::noeta._delivery)
$$;
