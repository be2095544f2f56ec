-- Makes the task wait, and tries the wait against its unread items.
create function noeta._wait(task noeta._task, wait jsonb) returns noeta._task
language plpgsql as $$
begin
  if task.cancel_seq <= task.taken_seq then
    raise 'task %: it is cancelled, so it can only end', task.task_id using errcode = 'NT007';
  end if;

  -- A wait that is still open has been tried against every item already.
  if task.wait_seq is null or task.stopped is not null or wait <> noeta._open_wait(task.task_id, task.wait_seq) then
    task := noeta._begin_wait(task, wait);
    if task.inbox_seq > task.taken_seq then
      task := noeta._try_unread(task, wait);
    end if;
  elsif task.has_requests then
    -- Refuses a request that has been withdrawn since, which nobody could ever answer.
    task := noeta._set_requests(task, wait);
  end if;

  task.status := 'waiting';
  return task;
end
$$;
