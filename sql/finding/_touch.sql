-- Notes a locked task's activity: it has had a message, or has waited, stopped, restarted, ended or been retried. Steps
-- do not count, since each would then have to write to every index.
create function noeta._touch(task noeta._state, now timestamptz) returns noeta._state
language plpgsql as $$
begin
  task.active_at := now;
  if task.labels <> '{}' then
    perform noeta._relist(task.task_id, now);
  end if;
  return task;
end
$$;
