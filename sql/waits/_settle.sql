-- Gives a waiting task its status and ready_at: it is ready if it has been woken or is due, unless it is kept.
create function noeta._settle(task noeta._state, now timestamptz) returns noeta._state
language plpgsql as $$
begin
  task.ready_at := noeta._due_at(task);

  if task.woken and task.stopped is not null then
    task.stopped := null;
    perform noeta._tell('requests', '', task.task_id);
  end if;

  if task.holder is null and (task.woken or task.ready_at <= now) then
    task.status := 'ready';
    -- A deadline long past is no way to jump the queue.
    task.ready_at := now;
  end if;
  return noeta._announce(task);
end
$$;
