create function noeta.label(task_id text, labels jsonb) returns jsonb
language plpgsql as $$
declare
  task noeta._state := (noeta._load(array[task_id], patient => true))[1];
begin
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  end if;
  labels := noeta._printable(task_id, jsonb_build_object('labels', labels));
  task := noeta._relabel(task, task.labels || noeta._field(task_id, labels, 'labels', 'object', true));
  perform noeta._save(array[task]);
  return task.labels;
end
$$;

comment on function noeta.label is
'Merges a JSON object into the labels of a task, alive or ended, and returns them all. It neither wakes the task nor
adds to its log.';
