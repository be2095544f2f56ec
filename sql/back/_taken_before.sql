-- How far a task's inbox had been taken into its log, as of this event.
create function noeta._taken_before(task_id text, seq bigint) returns bigint
language plpgsql stable as $$
begin
  return coalesce((
    select (e.data -> 'through')::bigint from noeta._event e
    where e.task_id = _taken_before.task_id and e.seq <= _taken_before.seq and e.type in ('InputTaken', 'TaskRestarted')
    order by e.seq desc limit 1
  ), 0);
end
$$;
