-- Closes a held task's wait, if it has one, though nothing has met it. Any waking item that is untaken then counts.
create function noeta._give_up_wait(task noeta._state) returns noeta._state
language plpgsql stable as $$
begin
  task := noeta._close_wait(task);
  task.woken := exists (select from noeta._inbox i where i.task_id = task.task_id and i.seq > task.taken_seq and i.wake);
  return task;
end
$$;
