-- Takes a locked, live task from its holder, its wait or its stop, and makes it ready, so that its log is read afresh.
create function noeta._recall(task noeta._state) returns noeta._state
language plpgsql as $$
begin
  if task.holder is not null then
    perform noeta._tell('worker', task.holder, task.task_id);
    perform noeta._announce_room(array_remove(array[task.lane], 0::bigint));
  end if;
  if task.stopped is not null then
    task.stopped := null;
    perform noeta._tell('requests', '', task.task_id);
  end if;

  task := noeta._drop_claim(noeta._close_wait(task));
  task.status := 'ready';
  task.ready_at := noeta._now();
  return noeta._announce(noeta._touch(task, task.ready_at));
end
$$;
