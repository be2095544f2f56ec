-- Whether a task's log has the records of a workflow's operations.
create function noeta._has_steps(task noeta._state) returns boolean
language plpgsql stable as $$
begin
  return exists (
    select from noeta._event e
    where e.task_id = task.task_id and e.seq > task.log_from and jsonb_typeof(e.data -> 'op') = 'number'
  );
end
$$;
