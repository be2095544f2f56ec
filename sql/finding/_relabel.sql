-- Gives a locked task these labels, and lists it under them.
create function noeta._relabel(task noeta._state, labels jsonb) returns noeta._state
language plpgsql as $$
begin
  if labels = task.labels then
    return task;
  end if;
  task.labels := noeta._labels(task.task_id, labels);
  delete from noeta._label l where l.task_id = task.task_id;
  insert into noeta._label (facet, active_at, task_id)
  select facet, coalesce(task.active_at, task.ended_at, task.created_at), task.task_id
  from (select noeta._facets(null, labels) union select noeta._facets(task.tenant, labels)) listed (facet);
  return task;
end
$$;
