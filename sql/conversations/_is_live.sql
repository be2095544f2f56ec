-- Whether an activity of this epoch is in flight, and so whether its live text counts.
create function noeta._is_live(task noeta._state, epoch bigint, activity text) returns boolean
language sql stable as $$
  select coalesce(
    task.epoch = _is_live.epoch and task.holder is not null and (
      task.in_flight @> jsonb_build_array(jsonb_build_object('id', _is_live.activity))
      or task.in_flight -> 0 ? 'count'
        and exists (select from noeta._activity a where a.task_id = task.task_id and a.id = _is_live.activity)
    ),
    false
  )
$$;
