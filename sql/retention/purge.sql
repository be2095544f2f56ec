create function noeta.purge(task_id text, max_rows int default 10000) returns table (deleted bigint, done boolean)
language plpgsql as $$
declare
  task noeta._state;
begin
  perform noeta._check_purge(max_rows);
  task := (noeta._load(array[task_id], patient => true))[1];
  if task.task_id is null then
    raise 'task %: no such task', left(task_id, 512) using errcode = 'NT001';
  elsif task.parent_id is not null then
    raise 'task %: it is a child, and its parent''s log has its data too, so purge its root, %', task_id, task.root_id
      using errcode = '22023';
  end if;
  deleted := noeta._purge(array[task_id], max_rows);
  done := not noeta._is_purging(task_id);
  return next;
end
$$;

comment on function noeta.purge is
'Deletes a root task and its descendants for good, alive or not, with all that the kernel has of them. Call it,
committing each time, until `done`. `deleted` counts the tasks that went in this call. It needs `eraser` access, and the
isolation level read committed.

The first call ends every live task of the tree as `cancelled`, with no clean-up: holders lose their claims, and the
tree can no longer be retried. Each call then deletes up to `max_rows` events and inbox items, and the tasks that have
none left. A child''s id raises `22023`. Forks, detached tasks, and what the tree sent to other trees stay.';
