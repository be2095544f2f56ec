-- Sets a task's time running, from when it is ready to begin.
create function noeta._arm_timeout(task noeta._state) returns noeta._state
language plpgsql as $$
begin
  task.timeout_at := task.ready_at + make_interval(secs => task.timeout);
  if task.timeout_at is not null then
    perform noeta._notify(noeta._channel('queue', task.queue), 'due');
  end if;
  return task;
end
$$;
