-- Refuses a wait on a child whose end the task took before its restart: prune may delete that while the wait needs it.
create function noeta._check_unheard(task noeta._state, wait jsonb) returns void
language plpgsql stable as $$
declare
  -- A restart in this very append is not in the log yet.
  through bigint := coalesce((
    select (e.data -> 'through')::bigint from noeta._event e where e.task_id = task.task_id and e.seq = task.log_from
  ), task.taken_seq);
  heard text;
begin
  select id into heard
  from jsonb_array_elements(noeta._arms(wait)) arm, jsonb_array_elements_text(arm -> 'ids') id
  where arm ->> 'on' = 'children' and noeta._first_seq(task.task_id, 'child:' || id) <= through
  limit 1;
  if found then
    raise 'task %: cannot wait on %, whose end it took before it restarted', task.task_id, heard using errcode = '22023';
  end if;
end
$$;
