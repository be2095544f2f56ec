-- Closes open requests in the name of the task's newest item: all of them, or those whose deadline is due by then.
create function noeta._close_requests(task noeta._state, due_by timestamptz default null) returns void
language plpgsql as $$
begin
  update noeta._request r set closed_seq = task.inbox_seq
  where r.task_id = task.task_id and r.closed_seq is null and (due_by is null or r.until <= due_by);
  if found then
    perform noeta._tell('requests', '', task.task_id);
  end if;
end
$$;
