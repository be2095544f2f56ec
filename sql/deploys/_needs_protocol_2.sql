-- Keeps a locked task from 0.1.0's workers, which would misread "what". That is refused while their agent holds it.
create function noeta._needs_protocol_2(task noeta._state, what text) returns noeta._state
language plpgsql stable as $$
begin
  if noeta._has_old_agent(task) then
    raise 'task %: a worker of noeta-pg 0.1.0 is running it, and would misread %', task.task_id, what
      using errcode = '22023', hint = 'Try again once the task is waiting, or upgrade that worker.';
  end if;
  task.protocol := greatest(task.protocol, 2);
  return task;
end
$$;
