-- Refuses a wait on a task that is not a child of this one, since its end would never be reported.
create function noeta._check_children(task_id text, wait jsonb) returns void
language plpgsql stable as $$
declare
  stranger text;
begin
  select id into stranger
  from jsonb_array_elements(noeta._arms(wait)) arm, jsonb_array_elements_text(arm -> 'ids') id
  where arm ->> 'on' = 'children'
    and (select t.parent_id from noeta._task t where t.task_id = id) is distinct from _check_children.task_id
  limit 1;
  if found then
    raise 'task %: cannot wait on %, which is not its child', task_id, stranger using errcode = '22023';
  end if;
end
$$;
