-- Whether an agent of 0.1.0 holds this task now. Later agents raise the task's protocol with their first append.
create function noeta._has_old_agent(task noeta._state) returns boolean
language plpgsql stable as $$
begin
  if task.holder is null or task.protocol >= 2 then
    return false;
  end if;
  return noeta._lease_until(task) > noeta._now() and (
    select e.epoch = task.epoch from noeta._event e
    where e.task_id = task.task_id and (e.epoch <> task.epoch or e.type in ('ModelCalled', 'ToolStarted'))
    order by e.seq desc limit 1
  );
end
$$;
